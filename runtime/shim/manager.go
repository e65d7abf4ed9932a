package shim

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/containerd/containerd/api/types"
	_ "github.com/containerd/containerd/v2/core/runtime" // registers the type of Features
	"github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/log"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/opencontainers/runtime-spec/specs-go/features"

	"github.com/agentvm/agentvm/policy/compile"
	"github.com/agentvm/agentvm/runtime/bundle"
	"github.com/agentvm/agentvm/runtime/cgroup"
	"github.com/agentvm/agentvm/version"
)

// addressFile in a bundle holds the address of its shim's socket.
const addressFile = "address"

// manager serves the short calls of the shim binary, which containerd makes in
// a container's bundle.
type manager struct{}

func (manager) Name() string { return compile.Runtime }

func (m manager) Info(context.Context, io.Reader) (*types.RuntimeInfo, error) {
	// Clients ask for recursive read-only mounts only where "rro" is listed.
	packed, err := typeurl.MarshalAnyToProto(&features.Features{
		OCIVersionMin: "1.0.0", OCIVersionMax: specs.Version,
		Hooks:        []string{"prestart", "createRuntime", "poststart", "poststop"},
		MountOptions: []string{"bind", "rbind", "ro", "rro", "rw", "nosuid", "nodev", "noexec", "private", "rprivate", "slave", "rslave"},
		Linux:        &features.Linux{Namespaces: []string{"cgroup", "ipc", "mount", "network", "pid", "uts"}},
	})
	return &types.RuntimeInfo{Name: m.Name(), Version: &types.RuntimeVersion{Version: version.Version}, Features: packed}, err
}

// Stop cleans up after a shim that has died. Its helpers and QEMU died with it.
func (manager) Stop(ctx context.Context, id string) (shim.StopStatus, error) {
	dir, err := os.Getwd()
	if err != nil {
		return shim.StopStatus{}, err
	}
	b, err := bundle.Load(id, dir)
	if errors.Is(err, fs.ErrNotExist) {
		return shim.StopStatus{}, nil // containerd is removing the bundle after a clean exit
	}
	if err != nil {
		return shim.StopStatus{}, err
	}
	// A container that containerd itself put into a running pod has no address.
	if address, err := shim.ReadAddress(addressFile); err == nil {
		removeRemains(ctx, b, address)
	}
	outcome := b.Outcome()
	return shim.StopStatus{Pid: outcome.Pid, ExitStatus: int(outcome.ExitStatus), ExitedAt: outcome.ExitedAt}, b.Clean(ctx)
}

// removeRemains removes the socket and the cgroup of a shim, unless one is alive at address.
func removeRemains(ctx context.Context, b *bundle.Bundle, address string) {
	if alive := removeIfStale(ctx, address); alive || b.Pod() != b.ID {
		return
	}
	if err := cgroup.Remove(b.CgroupPath()); err != nil {
		log.G(ctx).WithError(err).Warn("remove the sandbox's cgroup")
	}
}
