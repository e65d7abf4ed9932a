package daemon

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/policy/xdg"
	"github.com/agentvm/agentvm/runtime/node"
)

const startTimeout = time.Minute

// config is in the version that every release reads. It leaves out what would touch the system's files.
const config = `version = 2
imports = []
disabled_plugins = [
  "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images", "io.containerd.cri.v1.runtime",
  "io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri",
]
`

// prepareRun runs in the user's namespace, where /run is a tmpfs of links to the host's.
// Shims put their sockets in /run/containerd whatever the config says, and the next daemon
// must find them. The directories that hold users' files are bound, because the shim
// judges a file by the path that the kernel gives for it.
const prepareRun = `
for dir in /run/user /run/media; do
	[ -d $dir ] || continue
	host=$(readlink -f $dir)
	rm $dir; mkdir $dir; mount -n --rbind "$host" $dir
done
rm -f /run/containerd; mkdir -p /run/containerd "$0"; mount -n --bind "$0" /run/containerd
exec "$@"`

// start returns when the private containerd answers. The files must be locked.
func start(ctx context.Context, f files) error {
	if err := checkNeeds(); err != nil {
		return fmt.Errorf("%w, and a private one cannot start:\n%w", ErrNone, err)
	}
	args, err := prepare(f)
	if err != nil {
		return err
	}
	log, err := os.OpenFile(f.log(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	// It would otherwise keep open for good whatever this process was started with.
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return os.NewSyscallError("close_range", err)
	}
	cmd := &exec.Cmd{Path: args[0], Args: args, Env: environment(), Dir: "/", Stdout: log, Stderr: log, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if err := cmd.Start(); err != nil {
		return err
	}
	ctx, ended := context.WithCancelCause(ctx)
	defer ended(nil)
	go func() {
		_ = cmd.Wait() // the state tells
		ended(fmt.Errorf("it ended (%s)", cmd.ProcessState))
	}()
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("it gave no answer in %s", startTimeout))
	defer cancel()
	if err := awaitAnswer(ctx, f.socket()); err != nil {
		_ = cmd.Process.Kill() // RootlessKit's children die with it
		return fmt.Errorf("start a private containerd: %w; %s ends with:\n%s", err, f.log(), lastLines(f.log()))
	}
	return nil
}

// prepare writes containerd's files, and returns its command line.
func prepare(f files) ([]string, error) {
	root, err := xdg.Data.Path(node.PrivateRoot)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, err
	}
	if err := atomicfile.Write(f.config(), []byte(config), 0o600); err != nil {
		return nil, err
	}
	args := []string{program("containerd", "").Found, "--config", f.config(), "--root", root, "--state", f.path("containerd"), "--address", f.socket()}
	if os.Geteuid() == 0 {
		return args, nil
	}
	return append([]string{
		program("rootlesskit", "").Found, "--state-dir", f.path("rootlesskit"), "--net=host", "--copy-up=/run", "--propagation=rslave",
		"/bin/sh", "-ec", prepareRun, f.path("shims"),
	}, args...), nil
}

// environment leaves out the rest of the caller's, which can hold keys.
func environment() []string {
	kept := []string{"HOME", "USER", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR",
		"DBUS_SESSION_BUS_ADDRESS", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"}
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !slices.Contains(kept, strings.ToUpper(name))
	})
	return append(env, "PATH="+strings.Join(searchPath(), ":"))
}

func awaitAnswer(ctx context.Context, address string) error {
	// gRPC would wait a second before its second try.
	for !listens(ctx, address) {
		if err := pause(ctx); err != nil {
			return err
		}
	}
	_, err := Version(ctx, address, grpc.WaitForReady(true))
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func lastLines(path string) string {
	text, _ := os.ReadFile(path) // the error names it
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[max(0, len(lines)-5):], "\n")
}
