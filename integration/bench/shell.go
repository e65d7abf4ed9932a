package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/integration/world"
)

// shell runs in a guest for a whole table, so that no start or exec is on the clock.
type shell struct {
	name  string
	in    io.Writer
	out   *bufio.Reader
	close func()
}

func newShell(name string, in io.Writer, out io.Reader, closer func()) *shell {
	return &shell{name, in, bufio.NewReaderSize(out, streamChunk), closer}
}

// sandboxShell starts the tools image under agentvm, with more of nerdctl's flags.
func sandboxShell(ctx context.Context, flags ...string) (*shell, error) {
	id, err := world.Run(ctx, "nerdctl", slices.Concat([]string{"run", "-d", "--log-driver", "none"}, agentvm.flags, flags, []string{toolsImage, "sleep", "3600"})...)
	if err != nil {
		return nil, err
	}
	id = strings.TrimSpace(id)
	cmd := exec.CommandContext(ctx, "ctr", "tasks", "exec", "--exec-id", "shell", id, "sh", "-c", "exec sh 2>&1")
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return newShell(agentvm.name, in, out, func() {
		_, _ = world.Run(ctx, "nerdctl", "rm", "-f", id) // the world's end would remove it too
		kill(cmd)
	}), nil
}

const statusMark = "status of the script: "

func (s *shell) send(script string) error {
	_, err := fmt.Fprintf(s.in, "(set -e; %s); echo \"%s$?\"\n", script, statusMark)
	return err
}

// await returns what a script that was sent has printed.
func (s *shell) await() (string, error) {
	var printed strings.Builder
	for {
		line, err := s.out.ReadString('\n')
		before, status, ended := strings.Cut(line, statusMark)
		if printed.WriteString(before); err != nil || ended && status != "0\n" {
			return "", errors.Join(fmt.Errorf("a script failed in %s: %.1000s", s.name, &printed), err)
		}
		if ended {
			return printed.String(), nil
		}
	}
}

// expect returns a function that runs a script, which must print want.
func (s *shell) expect(script, want string) func() error {
	return func() error {
		if err := s.send(script); err != nil {
			return err
		}
		got, err := s.await()
		if err == nil && strings.TrimSpace(got) != want {
			return fmt.Errorf("%q printed %.1000q, and not %q", script, got, want)
		}
		return err
	}
}

// raceScript has the shells take turns at a script. prepare runs before it, off the clock.
func raceScript(rounds int, shells []*shell, prepare, script, want string) ([]samples, error) {
	var contenders []contender
	for _, s := range shells {
		contenders = append(contenders, contender{s.name, s.expect(prepare, ""), s.expect(script, want)})
	}
	return race(rounds, contenders...)
}
