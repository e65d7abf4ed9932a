package shim

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	bootstrap "github.com/containerd/containerd/api/runtime/bootstrap/v1"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/shim"
	"google.golang.org/protobuf/proto"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/runtime/bundle"
	"github.com/agentvm/agentvm/runtime/fdpass"
)

const maxBootstrapBytes = 10 << 20

// runStart serves the binary's start call. containerd's package serves only the
// protocol of 2.3 and later, in which the parameters arrive on standard input.
// Earlier releases give them as flags, and take JSON in reply.
func runStart(args []string) error {
	fromFlags := &bootstrap.BootstrapParams{}
	flags := flag.NewFlagSet("start", flag.ContinueOnError)
	flags.StringVar(&fromFlags.InstanceID, "id", "", "")
	flags.StringVar(&fromFlags.Namespace, "namespace", "", "")
	flags.StringVar(&fromFlags.ContainerdGrpcAddress, "address", "", "")
	flags.StringVar(&fromFlags.ContainerdBinary, "publish-binary", "", "")
	debug := flags.Bool("debug", false, "")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if *debug {
		fromFlags.LogLevel = bootstrap.LogLevel_LOG_LEVEL_DEBUG
	}
	input, err := io.ReadAll(io.LimitReader(os.Stdin, maxBootstrapBytes))
	if err != nil {
		return err
	}
	// What earlier releases send there can parse too, but never holds the id.
	params := &bootstrap.BootstrapParams{}
	current := proto.Unmarshal(input, params) == nil && params.InstanceID != "" && params.InstanceID == cmp.Or(fromFlags.InstanceID, params.InstanceID)
	if !current {
		params = fromFlags
	}
	result, err := manager{}.Start(namespaces.WithNamespace(context.Background(), params.Namespace), params)
	if err != nil {
		return err
	}
	var reply []byte
	if current {
		reply, err = proto.Marshal(result)
	} else {
		result.Version = 2 // the newest that 1.7 takes
		reply, err = json.Marshal(result)
	}
	if err == nil {
		_, err = os.Stdout.Write(reply)
	}
	return err
}

// Start starts the pod's long-running shim, unless it has one.
func (manager) Start(ctx context.Context, params *bootstrap.BootstrapParams) (*bootstrap.BootstrapResult, error) {
	b, err := bundle.Load(params.InstanceID, ".")
	if err != nil {
		return nil, err
	}
	socketDir := cmp.Or(params.GetSocketDir(), filepath.Join(defaults.DefaultStateDir, "s"))
	address, err := shim.CreateSocketAddress(ctx, socketDir, params.ContainerdGrpcAddress, b.Pod(), false)
	if err != nil {
		return nil, err
	}
	if err := atomicfile.Write(addressFile, []byte(address), 0o600); err != nil {
		return nil, err
	}
	result := &bootstrap.BootstrapResult{Version: 3, Protocol: "ttrpc", Address: address}
	if removeIfStale(ctx, address) {
		return result, nil
	}
	guard, err := startGuard(ctx, b, address)
	defer fdpass.Close(guard)
	if err != nil {
		return nil, fmt.Errorf("start the shim's guard: %w", err)
	}
	listener, err := shim.NewSocket(address)
	if err != nil {
		return nil, err
	}
	if err := spawn(ctx, params, listener, guard); err != nil {
		listener.Close()
		return nil, fmt.Errorf("start the shim: %w", err)
	}
	return result, nil
}

func spawn(ctx context.Context, params *bootstrap.BootstrapParams, listener *net.UnixListener, guard *os.File) error {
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
	cmd.ExtraFiles = []*os.File{socket, guard}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	_ = shim.AdjustOOMScore(cmd.Process.Pid) // it takes a capability that some hosts withhold
	return nil
}
