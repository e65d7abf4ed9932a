package world

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// ContainerdConfig is the path of the world's containerd config.
const ContainerdConfig = "/etc/containerd/config.toml"

// Containerd says how to run containerd. The zero value is the current release, without CRI.
type Containerd struct {
	// Release is an older one that `make` has built, such as "1.7". It has its own images.
	Release string
	// Path is the PATH on which it finds shims, if not the world's.
	Path string
	// CRI turns that plugin on, and Handlers is added to its config.
	CRI      bool
	Handlers string
	// KeepConfig leaves the config file as it is.
	KeepConfig bool
}

const plainConfig = `version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
`

// The limits on OOM scores and AppArmor keep CRI from needing, or changing, anything of the machine's.
const criConfig = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "registry.k8s.io/pause:3.10"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = { bin_dir = %q, conf_dir = "/etc/cni/cri" }
registry = { config_path = %q }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
%s`

const podNetwork = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [
	{"type": "bridge", "bridge": "pods0", "isGateway": true, "hairpinMode": true,
	 "ipam": {"type": "host-local", "subnet": "10.6.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}},
	{"type": "portmap", "capabilities": {"portMappings": true}}]}`

func (c Containerd) writeConfig() error {
	config := plainConfig
	if c.CRI {
		config = fmt.Sprintf(criConfig, os.Getenv("CNI_PATH"), RegistryHosts, c.Handlers)
	}
	if c.KeepConfig {
		return nil
	}
	if err := os.WriteFile(ContainerdConfig, []byte(config), 0o644); err != nil {
		return err
	}
	if err := os.MkdirAll("/etc/cni/cri", 0o755); err != nil {
		return err
	}
	return os.WriteFile("/etc/cni/cri/pods.conflist", []byte(podNetwork), 0o644)
}

// StartContainerd returns when containerd answers.
func (w *World) StartContainerd(ctx context.Context, c Containerd) error {
	log, err := os.OpenFile(w.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	if err := c.writeConfig(); err != nil {
		return err
	}
	defer log.Close()
	program := "containerd"
	if c.Release != "" {
		program = filepath.Join(w.Output, "tools", "containerd-"+c.Release, "containerd")
	}
	w.containerd = exec.CommandContext(context.WithoutCancel(ctx), program, "--root", filepath.Join(w.Scratch, "containerd"+c.Release))
	w.containerd.Stdout, w.containerd.Stderr = log, log
	w.containerd.Env = append(os.Environ(), "PATH="+cmp.Or(c.Path, os.Getenv("PATH")))
	if err := w.containerd.Start(); err != nil {
		return err
	}
	if err := Eventually(ctx, 2*time.Minute, func() error {
		if _, err := os.Stat("/run/containerd/containerd.sock"); err != nil {
			return err
		}
		_, err := Run(ctx, "ctr", "version")
		return err
	}); err != nil {
		return fmt.Errorf("containerd did not start: %w\n%s", err, w.Log())
	}
	return nil
}

// StopContainerd leaves the shims running.
func (w *World) StopContainerd() error {
	return errors.Join(w.containerd.Process.Signal(syscall.SIGTERM), w.containerd.Wait()) // independent: one that has died is reaped too
}

// RestartContainerd stops containerd, and starts c.
func (w *World) RestartContainerd(ctx context.Context, c Containerd) error {
	if err := w.StopContainerd(); err != nil {
		return err
	}
	return w.StartContainerd(ctx, c)
}

func (w *World) logPath() string { return filepath.Join(w.Scratch, "containerd.log") }

// Log returns what containerd and its shims have logged.
func (w *World) Log() string {
	text, _ := os.ReadFile(w.logPath()) // empty before the first start
	return string(text)
}
