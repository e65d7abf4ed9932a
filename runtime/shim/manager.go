package shim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	bootstrap "github.com/containerd/containerd/api/runtime/bootstrap/v1"
	"github.com/containerd/containerd/api/types"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/pkg/shim"

	"github.com/agentvm/agentvm/policy/compile"
	"github.com/agentvm/agentvm/runtime/bundle"
	"github.com/agentvm/agentvm/version"
)

// addressFile in a bundle holds the address of its shim's socket.
const addressFile = "address"

// manager serves the short calls of the shim binary, which containerd makes in
// a container's bundle.
type manager struct{}

func (manager) Name() string { return compile.Runtime }

func (m manager) Info(context.Context, io.Reader) (*types.RuntimeInfo, error) {
	return &types.RuntimeInfo{Name: m.Name(), Version: &types.RuntimeVersion{Version: version.Version}}, nil
}

// Start starts the long-running shim.
func (manager) Start(ctx context.Context, params *bootstrap.BootstrapParams) (*bootstrap.BootstrapResult, error) {
	socketDir := cmp.Or(params.GetSocketDir(), filepath.Join(defaults.DefaultStateDir, "s"))
	address, err := shim.CreateSocketAddress(ctx, socketDir, params.ContainerdGrpcAddress, params.InstanceID, false)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(addressFile, []byte(address), 0o600); err != nil {
		return nil, err
	}
	result := &bootstrap.BootstrapResult{Version: 3, Protocol: "ttrpc", Address: address}
	if removeIfStale(address) {
		return result, nil
	}
	listener, err := shim.NewSocket(address)
	if err != nil {
		return nil, err
	}
	if err := spawn(ctx, params, listener); err != nil {
		listener.Close()
		return nil, fmt.Errorf("start the shim: %w", err)
	}
	return result, nil
}

// removeIfStale removes the socket of a shim that has died, and reports whether
// one is alive there.
func removeIfStale(address string) (alive bool) {
	if alive = shim.CanConnect(address); !alive {
		_ = shim.RemoveSocket(address) // usually there is none
	}
	return alive
}

func spawn(ctx context.Context, params *bootstrap.BootstrapParams, listener *net.UnixListener) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	socket, err := listener.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	cmd := exec.CommandContext(context.WithoutCancel(ctx), self,
		"-namespace", params.Namespace, "-id", params.InstanceID, "-address", params.ContainerdGrpcAddress)
	if params.LogLevel <= bootstrap.LogLevel_LOG_LEVEL_DEBUG {
		cmd.Args = append(cmd.Args, "-debug")
	}
	cmd.ExtraFiles = []*os.File{socket}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	_ = shim.AdjustOOMScore(cmd.Process.Pid) // it takes a capability that some hosts withhold
	return nil
}

// Stop cleans up after a shim that has died. Its helpers and QEMU died with it.
func (manager) Stop(ctx context.Context, id string) (shim.StopStatus, error) {
	if address, err := shim.ReadAddress(addressFile); err == nil {
		removeIfStale(address)
	}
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
	outcome := b.Outcome()
	return shim.StopStatus{Pid: outcome.Pid, ExitStatus: int(outcome.ExitStatus), ExitedAt: outcome.ExitedAt}, b.Clean(ctx)
}
