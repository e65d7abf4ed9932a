package sshd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/creack/pty"
	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"
)

// linger is how long output may go on after a command has ended, from what it left in the background.
const linger = time.Second

// session belongs to the goroutine that reads its requests.
type session struct {
	channel ssh.Channel
	env     []string
	// size is set if a terminal was asked for, and terminal once there is one.
	size     *pty.Winsize
	terminal *os.File
	started  bool
}

func serveSession(request ssh.NewChannel) {
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	s := &session{channel: channel, env: os.Environ()}
	for r := range requests {
		run, err := s.handle(r)
		if _ = r.Reply(err == nil, nil); err == nil && run != nil {
			s.started = true
			go s.finish(run)
		}
	}
	// That hangs up on a shell.
	s.terminal.Close()
}

func (s *session) finish(run func() int) {
	status := run()
	_ = s.channel.CloseWrite() // these fail if the client has gone
	_, _ = s.channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(status)}))
	s.channel.Close()
}

type window struct {
	Columns, Rows uint32
	Rest          []byte `ssh:"rest"`
}

// handle returns what is to run, for a request that starts something.
func (s *session) handle(r *ssh.Request) (run func() int, err error) {
	var text struct {
		Value string
		Rest  []byte `ssh:"rest"`
	}
	if r.Type == "window-change" {
		return nil, s.resize(r.Payload)
	}
	if r.Type != "shell" {
		err = ssh.Unmarshal(r.Payload, &text)
	}
	switch {
	case err != nil || s.started:
	case r.Type == "pty-req":
		s.env = append(s.env, "TERM="+text.Value)
		return nil, s.resize(text.Rest)
	case r.Type == "env":
		var value struct{ Value string }
		err = ssh.Unmarshal(text.Rest, &value)
		s.env = append(s.env, text.Value+"="+value.Value)
		return nil, err
	case r.Type == "shell":
		return s.start()
	case r.Type == "exec":
		return s.start("-c", text.Value)
	case r.Type == "subsystem" && text.Value == "sftp":
		return s.serveFiles, nil
	}
	return nil, errors.ErrUnsupported
}

func (s *session) resize(payload []byte) error {
	var w window
	if err := ssh.Unmarshal(payload, &w); err != nil {
		return err
	}
	if s.size = (&pty.Winsize{Cols: uint16(w.Columns), Rows: uint16(w.Rows)}); s.terminal != nil {
		return pty.Setsize(s.terminal, s.size)
	}
	return nil
}

// Shell returns the best that the image has.
func Shell() string {
	if bash, err := exec.LookPath("bash"); err == nil {
		return bash
	}
	return "/bin/sh"
}

// start runs no login shell, whose profile would drop the image's own PATH.
func (s *session) start(args ...string) (run func() int, err error) {
	cmd := exec.Command(Shell(), args...) //nolint:noctx // it may outlive the connection, as under OpenSSH
	cmd.Env = slices.Concat(s.env, []string{"SHELL=" + cmd.Path})
	if s.size == nil {
		return s.startOnPipes(cmd)
	}
	if s.terminal, err = pty.StartWithSize(cmd, s.size); err != nil {
		return nil, err
	}
	terminal, drained := s.terminal, make(chan struct{})
	return func() int {
		go func() { _, _ = io.Copy(terminal, s.channel) }()
		go func() {
			_, _ = io.Copy(s.channel, terminal) // it ends with an error when the terminal's last user goes
			close(drained)
		}()
		status := wait(cmd)
		select {
		case <-drained:
		case <-time.After(linger):
		}
		return status
	}, nil
}

// startOnPipes waits, as OpenSSH does, for the end of the output too.
func (s *session) startOnPipes(cmd *exec.Cmd) (func() int, error) {
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = s.channel, s.channel.Stderr(), &syscall.SysProcAttr{Setsid: true}
	return func() int {
		if err := cmd.Start(); err != nil {
			fmt.Fprintln(s.channel.Stderr(), err)
			return 127
		}
		go func() {
			_, _ = io.Copy(stdin, s.channel) // any end is the end of the input
			stdin.Close()
		}()
		return wait(cmd)
	}, nil
}

func wait(cmd *exec.Cmd) int {
	_ = cmd.Wait() // the status tells
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal())
	}
	return cmd.ProcessState.ExitCode()
}

// keptOpen leaves the channel for the exit status.
type keptOpen struct{ ssh.Channel }

func (keptOpen) Close() error { return nil }

func (s *session) serveFiles() int {
	server, err := sftp.NewServer(keptOpen{s.channel}, sftp.WithServerWorkingDirectory(os.Getenv("HOME")))
	if err == nil {
		err = server.Serve()
	}
	if err != nil {
		fmt.Fprintln(s.channel.Stderr(), err)
		return 1
	}
	return 0
}
