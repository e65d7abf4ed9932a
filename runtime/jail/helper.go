package jail

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/fdpass"
)

// A helper stays on its first thread. The parent-death signal belongs to that one, and
// while any other one execs, the process has no namespaces in /proc.
func init() { runtime.LockOSThread() }

// Handler serves one request in a helper. It owns the files.
type Handler[R any] func(request R, files []*os.File) error

// Dispatch returns at once unless this process was started in the role. If it
// was, Dispatch confines it, serves requests until the parent is gone, and
// exits. newHandler runs confined. It is nil for a role that has Exec, and returns nil for one without requests.
func (role Role[R]) Dispatch(newHandler func() Handler[R]) {
	if os.Args[0] != string(role) {
		return
	}
	logrus.SetFormatter(&logrus.TextFormatter{DisableTimestamp: true})
	if err := role.serve(newHandler); !errors.Is(err, io.EOF) {
		logrus.Fatal(err)
	}
	os.Exit(0)
}

func (role Role[R]) serve(newHandler func() Handler[R]) error {
	conn, err := takeControlSocket()
	if err != nil {
		return err
	}
	c, _, err := receive[Confinement](conn, maxRequest)
	if err != nil {
		return err
	}
	_ = os.WriteFile("/proc/self/comm", []byte(role), 0) // only for ps
	// The shim is shielded from the OOM killer, and what a guest can inflate must not be.
	// The write fails only if the score is higher already.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("0"), 0)
	confineErr := c.enter()
	// The answer also shows that the parent outlived the change of user, during
	// which its death would have sent no signal.
	if err := errors.Join(answer(conn, confineErr), confineErr); err != nil {
		return err
	}
	if len(c.Exec) > 0 {
		return fmt.Errorf("run %s: %w", c.Exec[0], unix.Exec(c.Exec[0], c.Exec, nil))
	}
	handle := newHandler()
	for {
		request, files, err := receive[R](conn, maxRequest)
		if err != nil {
			return err
		}
		if handle == nil {
			return errors.New("takes no requests")
		}
		if err := answer(conn, handle(request, files)); err != nil {
			return err
		}
	}
}

// takeControlSocket leaves descriptor 0 open, so that no other file takes it.
func takeControlSocket() (*net.UnixConn, error) {
	fd, err := unix.Dup(0)
	if err != nil {
		return nil, err
	}
	return fdpass.Conn(os.NewFile(uintptr(fd), "control"))
}

func answer(conn *net.UnixConn, outcome error) error {
	if outcome == nil {
		return send(conn, reply{})
	}
	return send(conn, reply{Error: fmt.Sprintf("%.1024s", outcome)})
}

func (c Confinement) enter() error {
	if err := c.enterRoot(); err != nil {
		return fmt.Errorf("build the jail's root: %w", err)
	}
	if err := c.dropPrivileges(); err != nil {
		return fmt.Errorf("drop privileges: %w", err)
	}
	if c.SmallPages {
		_ = unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0) // it only saves memory
	}
	if len(c.Exec) > 0 {
		return nil
	}
	if err := c.filterSyscalls(); err != nil {
		return fmt.Errorf("load the seccomp filter: %w", err)
	}
	return nil
}
