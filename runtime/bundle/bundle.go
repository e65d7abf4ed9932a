// Package bundle is a container's directory on the host, and what agentvm sets
// up for it that would outlive a crashed shim: the mounted rootfs, whatever the
// OCI hooks have made, and the cgroup. Any process can undo them.
package bundle

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/containerd/containerd/api/types"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/log"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/hooks"
)

// SpecFile is the name of the spec in a bundle.
const SpecFile = "config.json"

// debtFile is not empty from before the first hook until after the last.
const debtFile = "agentvm-poststop"

// Bundle is a container's id, directory and spec.
type Bundle struct {
	ID, Dir string
	// Spec is the launcher's, with Linux, Hooks, Process and Root never nil.
	Spec *specs.Spec
}

// Load reads the spec in dir.
func Load(id, dir string) (*Bundle, error) {
	data, err := os.ReadFile(filepath.Join(dir, SpecFile))
	if err != nil {
		return nil, err
	}
	var spec specs.Spec
	if err := json.Unmarshal(data, &spec); err != nil {
		return nil, fmt.Errorf("the container's spec: %w", err)
	}
	if spec.Linux == nil || spec.Process == nil || spec.Root == nil {
		return nil, errors.New("the container's spec needs linux, process and root")
	}
	if spec.Hooks == nil {
		spec.Hooks = &specs.Hooks{}
	}
	return &Bundle{ID: id, Dir: dir, Spec: &spec}, nil
}

// Path makes a path from the spec absolute.
func (b *Bundle) Path(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(b.Dir, path)
}

// The annotations with which CRI places a container in its pod.
const (
	podAnnotation  = "io.kubernetes.cri.sandbox-id"
	kindAnnotation = "io.kubernetes.cri.container-type"
	uidAnnotation  = "io.kubernetes.cri.sandbox-uid"
)

// Pod returns the id of the container that the pod's sandbox was started for.
func (b *Bundle) Pod() string { return cmp.Or(b.Spec.Annotations[podAnnotation], b.ID) }

// InPod reports whether CRI made the container.
func (b *Bundle) InPod() bool { return b.Spec.Annotations[kindAnnotation] != "" }

// PodUID returns the id that Kubernetes has for the pod.
func (b *Bundle) PodUID() string { return b.Spec.Annotations[uidAnnotation] }

// PodName returns the namespace and the name that Kubernetes has for the pod.
func (b *Bundle) PodName() (namespace, name string) {
	return b.Spec.Annotations["io.kubernetes.cri.sandbox-namespace"], b.Spec.Annotations["io.kubernetes.cri.sandbox-name"]
}

// Name returns what the launcher calls the container.
func (b *Bundle) Name() string {
	return cmp.Or(b.Spec.Annotations["io.kubernetes.cri.container-name"], b.Spec.Annotations["nerdctl/name"], b.ID)
}

// IsPause reports whether the container only holds a pod's namespaces.
func (b *Bundle) IsPause() bool { return b.Spec.Annotations[kindAnnotation] == "sandbox" }

// CgroupPath returns the host cgroup of a sandbox that is started for this container.
func (b *Bundle) CgroupPath() string { return cmp.Or(b.Spec.Linux.CgroupsPath, "/agentvm/"+b.ID) }

// Rootfs returns the container's root on the host.
func (b *Bundle) Rootfs() string { return b.Path(b.Spec.Root.Path) }

// MountRootfs mounts containerd's snapshot, if there is one.
func (b *Bundle) MountRootfs(mounts []*types.Mount) error {
	if err := mount.All(mount.FromProto(mounts), b.Path("rootfs")); err != nil {
		return fmt.Errorf("mount the rootfs: %w", err)
	}
	return nil
}

func (b *Bundle) state(status specs.ContainerState, pid int) specs.State {
	return specs.State{Version: b.Spec.Version, ID: b.ID, Status: status, Pid: pid, Bundle: b.Dir, Annotations: b.Spec.Annotations}
}

// RunCreateHooks runs the hooks that come before the container is made.
func (b *Bundle) RunCreateHooks(ctx context.Context, pid int) error {
	if err := os.WriteFile(b.Path(debtFile), []byte("owed"), 0o600); err != nil {
		return err
	}
	prestart := b.Spec.Hooks.Prestart //nolint:staticcheck // deprecated, and still sent
	return hooks.Run(ctx, slices.Concat(prestart, b.Spec.Hooks.CreateRuntime), b.state(specs.StateCreating, pid))
}

// RunPoststartHooks runs the hooks that follow the start.
func (b *Bundle) RunPoststartHooks(ctx context.Context, pid int) error {
	return hooks.Run(ctx, b.Spec.Hooks.Poststart, b.state(specs.StateRunning, pid))
}

// OpenDebt opens the file that says whether the poststop hooks are owed.
func (b *Bundle) OpenDebt() (*os.File, error) {
	return os.OpenFile(b.Path(debtFile), os.O_RDWR|os.O_CREATE, 0o600)
}

// PayDebt runs the poststop hooks, unless another process has. It closes debt.
func (b *Bundle) PayDebt(ctx context.Context, debt *os.File) error {
	defer debt.Close()
	if err := unix.Flock(int(debt.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	if info, err := debt.Stat(); err != nil || info.Size() == 0 {
		return err
	}
	err := hooks.RunAll(ctx, b.Spec.Hooks.Poststop, b.state(specs.StateStopped, 0))
	// Hooks that failed because the bundle was removed under them are still owed.
	if _, gone := os.Stat(b.Path(SpecFile)); err != nil && gone != nil {
		return err
	}
	return errors.Join(err, debt.Truncate(0)) // independent: hooks that fail are not run again
}

// Clean runs the poststop hooks if they are owed, and unmounts the rootfs. It
// may be called at any stage, and again.
func (b *Bundle) Clean(ctx context.Context) error {
	if debt, err := os.OpenFile(b.Path(debtFile), os.O_RDWR, 0); err == nil {
		// The OCI specification has their failure logged, and no more.
		if err := b.PayDebt(ctx, debt); err != nil {
			log.G(ctx).WithError(err).Warn("poststop")
		}
	}
	if err := mount.UnmountRecursive(b.Path("rootfs"), 0); err != nil {
		return fmt.Errorf("unmount the rootfs: %w", err)
	}
	return nil
}
