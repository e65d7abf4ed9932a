package containers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/guest-agent/api/filecopy"
	"github.com/agentvm/agentvm/guest-agent/reaper"
	"github.com/agentvm/agentvm/guest-agent/trust"
)

// process is a container's first process, or an exec.
type process struct {
	*reaper.Process
	// terminal is the master side, if the process has one.
	terminal *os.File

	// trustMu guards trust, which a container's first process has once the sandbox has an authority.
	trustMu sync.Mutex
	trust   *trust.Container
}

// hostStreams are a process's standard input, output and error. Any may be nil.
type hostStreams [3]net.Conn

// launch takes the streams, and runs the crun command that prepare returns.
func (s *Service) launch(ctx context.Context, ids api.Stdio, spec *specs.Process, prepare func() ([]string, error), container string) (p *process, err error) {
	var host hostStreams
	defer func() {
		for _, stream := range host {
			if err != nil && stream != nil {
				stream.Close()
			}
		}
	}()
	for i, id := range []uint32{ids.Stdin, ids.Stdout, ids.Stderr} {
		if host[i], err = s.streams.Take(ctx, id); err != nil {
			return nil, err
		}
	}
	args, err := prepare()
	if err != nil {
		return nil, err
	}
	if len(spec.Args) == 0 {
		return nil, errors.New("no command was given")
	}
	launch := s.launchOnPipes
	if spec.Terminal {
		launch = s.launchOnTerminal
	}
	if p, err = launch(host, spec, args, container); err != nil {
		return nil, fmt.Errorf("run %q: %w", spec.Args[0], err)
	}
	return p, nil
}

func (s *Service) launchOnPipes(host hostStreams, spec *specs.Process, args []string, container string) (*process, error) {
	var (
		ours, theirs [3]*os.File
		err          error
	)
	defer closeAll(theirs[:])
	for i, stream := range host {
		if stream != nil && err == nil {
			ours[i], theirs[i], err = pipe(i == unix.Stdin, spec.User)
		}
	}
	p := &process{}
	if err == nil && spec.CommandLine == filecopy.Command {
		p.Process, err = s.spawnCopier(&theirs, spec, container)
	} else if err == nil {
		p.Process, err = s.crun.spawn(&theirs, args, container)
	}
	if err != nil {
		closeAll(ours[:])
		return nil, err
	}
	if host[unix.Stdin] != nil {
		go copyInput(ours[unix.Stdin], host[unix.Stdin], ours[unix.Stdin].Close)
	}
	for _, i := range []int{unix.Stdout, unix.Stderr} {
		if host[i] != nil {
			go copyOutput(host[i], ours[i], p.Done())
		}
	}
	return p, nil
}

// pipe belongs to the process's user, who can then open /dev/stdout again.
func pipe(input bool, owner specs.User) (ours, theirs *os.File, err error) {
	if ours, theirs, err = os.Pipe(); err != nil {
		return nil, nil, err
	}
	if input {
		ours, theirs = theirs, ours
	}
	return ours, theirs, theirs.Chown(int(owner.UID), int(owner.GID))
}

func (s *Service) launchOnTerminal(host hostStreams, spec *specs.Process, args []string, container string) (*process, error) {
	socket, err := listenForTerminal()
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	p := &process{}
	if p.Process, err = s.crun.spawn(nil, append(args, "--console-socket", socket.Addr().String()), container); err != nil {
		return nil, err
	}
	if p.terminal, err = receiveTerminal(socket); err != nil {
		return nil, errors.Join(err, p.Signal(unix.SIGKILL))
	}
	if size := spec.ConsoleSize; size != nil {
		p.resize(size.Width, size.Height)
	}
	if host[unix.Stdin] != nil {
		// A terminal has no end of input but the one that its user types.
		go copyInput(p.terminal, host[unix.Stdin], func() error { return nil })
	}
	go copyOutput(host[unix.Stdout], p.terminal, p.Done())
	return p, nil
}

// resize does nothing without a terminal, or after it has been closed.
func (p *process) resize(width, height uint) {
	if conn, err := p.terminal.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) {
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Col: uint16(width), Row: uint16(height)})
		})
	}
}

func closeAll(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}
