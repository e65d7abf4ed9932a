package world

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/agentvm/agentvm/runtime/node"
)

// World is the machine that [Enter] made. ctr and nerdctl are on PATH, and talk
// to its containerd.
type World struct {
	// Output is the checkout's _output directory.
	Output string
	// Scratch is a directory on disk that is removed with the world.
	Scratch string
	// Namespace is the containerd namespace, and the name of the containers' parent cgroup.
	Namespace string
	// Accelerator is KVM if that is usable.
	Accelerator node.Accelerator
	// Nested is set in the nested test host, whose KVM runs on an emulated CPU.
	Nested   bool
	Internet *Internet

	containerd *exec.Cmd
	// machineCgroups were there before the world.
	machineCgroups []string
}

// Start starts the mock internet and containerd, and imports [Image].
func Start(ctx context.Context) (*World, error) {
	if os.Getenv(insideVariable) == "" {
		return nil, errors.New("world.Enter was not called")
	}
	output, err := findOutput()
	if err != nil {
		return nil, err
	}
	scratch := os.Getenv(scratchVariable)
	w := &World{Output: output, Scratch: scratch, Namespace: filepath.Base(scratch), Accelerator: node.KVM}
	w.Nested, w.machineCgroups = os.Getenv(nestedVariable) != "", w.cgroups()
	if node.CheckKVM() != nil {
		w.Accelerator = node.TCG
	}
	if err := w.setEnvironment(); err != nil {
		return nil, err
	}
	if err := w.SetNodeConfig(""); err != nil {
		return nil, err
	}
	if w.Internet, err = startInternet(ctx); err != nil {
		return nil, fmt.Errorf("start the mock internet: %w", err)
	}
	if err := w.StartContainerd(ctx, Containerd{}); err != nil {
		return nil, err
	}
	return w, w.Import(ctx, ImageSpec{Name: Image})
}

func findOutput() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "_output", "tools")); err == nil {
			return filepath.Join(dir, "_output"), nil
		}
	}
	return "", errors.New("no _output/tools at or above this directory; run `make build tools`")
}

func (w *World) setEnvironment() error {
	tools := filepath.Join(w.Output, "tools", "bin")
	for _, name := range []string{"CONTAINERD_ADDRESS", "CONTAINERD_SNAPSHOTTER", "NERDCTL_TOML", "NETCONFPATH",
		"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"} {
		_ = os.Unsetenv(name)
	}
	return errors.Join( // independent: each is a setting of its own
		os.Setenv("PATH", strings.Join([]string{filepath.Join(w.Output, "bin"), tools, os.Getenv("PATH"), "/usr/sbin", "/sbin"}, ":")),
		os.Setenv("CNI_PATH", filepath.Join(tools, "cni")),
		os.Setenv("CONTAINERD_NAMESPACE", w.Namespace),
		os.Setenv("TMPDIR", w.Scratch),
		// The user's own policy and approvals stay out of it.
		os.Setenv("XDG_CONFIG_HOME", filepath.Join(w.Scratch, "config")),
		os.Setenv("XDG_STATE_HOME", filepath.Join(w.Scratch, "state")),
		// systemd is outside the world.
		os.WriteFile("/etc/nerdctl/nerdctl.toml", []byte("cgroup_manager = \"cgroupfs\"\n"), 0o644),
	)
}

// SetNodeConfig writes the node config: what the world needs, and then extra.
// On a real host with KVM, no extra means no config.
func (w *World) SetNodeConfig(extra string) error {
	if w.Nested {
		// A first boot there takes two thirds of the default, on an idle machine.
		extra = "vm.boot_timeout = '5m'\n" + extra
	}
	if w.Accelerator == node.KVM && extra == "" {
		return os.RemoveAll(node.DefaultPath)
	}
	return os.WriteFile(node.DefaultPath, fmt.Appendf(nil, "accelerator = %q\n%s", w.Accelerator, extra), 0o644)
}

// Run returns a command's standard output. Its error holds the standard error.
func Run(ctx context.Context, name string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return string(output), fmt.Errorf("%s %s: %w: %s", name, strings.Join(args, " "), err, &stderr)
	}
	return string(output), nil
}

// Eventually calls check until it succeeds, or returns its last error after limit.
func Eventually(ctx context.Context, limit time.Duration, check func() error) error {
	for deadline := time.Now().Add(limit); ; time.Sleep(50 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) || ctx.Err() != nil {
			return err
		}
	}
}
