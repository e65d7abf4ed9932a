// Package terminal joins a process in a sandbox to this program's streams and signals.
package terminal

import (
	"context"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/term"

	"github.com/agentvm/agentvm/launcher/box"
)

// Signals are those that a run passes on to its command.
var Signals = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2}

// IsInteractive reports whether a run gets a terminal. With either stream redirected, one would garble the bytes.
func IsInteractive() bool { return term.IsTerminal(syscall.Stdin) && term.IsTerminal(syscall.Stdout) }

// softReset undoes what a full-screen program that was killed has left on: hidden cursor, mouse, paste and keyboard modes.
const softReset = "\x1b[!p\x1b[?1000;1002;1003;1004;1006;2004l\x1b[<u"

// Run is [box.Box.Run] on this program's streams. If it gets a terminal, typed and printed are told of each use of that.
// clipboard lets the process set the user's clipboard.
func Run(ctx context.Context, b *box.Box, p box.Process, clipboard bool, typed, printed func()) (status int, err error) {
	signals, passed, sizes := make(chan os.Signal, 8), make(chan syscall.Signal, 8), make(chan specs.Box, 8)
	signal.Notify(signals, append(slices.Clip(Signals), syscall.SIGWINCH, syscall.SIGPIPE)...)
	defer signal.Stop(signals)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case s := <-signals:
				if s == syscall.SIGWINCH {
					offer(sizes, size())
				} else if s != syscall.SIGPIPE {
					offer(passed, s.(syscall.Signal))
				}
			}
		}
	}()
	brokenPipe := func() { offer(passed, syscall.SIGPIPE) }
	p.Stdin, p.Signals = os.Stdin, passed
	p.Stdout, p.Stderr = box.OnFailure(Guard(os.Stdout, clipboard), brokenPipe), box.OnFailure(Guard(os.Stderr, clipboard), brokenPipe)
	if !IsInteractive() {
		return b.Run(ctx, p)
	}
	before, err := term.MakeRaw(syscall.Stdin)
	if err != nil {
		return 0, err
	}
	defer func() {
		if err != nil || status > 128 {
			_, _ = os.Stdout.WriteString(softReset)
		}
		_ = term.Restore(syscall.Stdin, before) // it may have been closed
	}()
	p.Stdin, p.Stdout = io.TeeReader(p.Stdin, onWrite(typed)), io.MultiWriter(p.Stdout, onWrite(printed))
	p.Terminal, p.Sizes, p.Env = new(size()), sizes, slices.Concat(p.Env, env())
	return b.Run(ctx, p)
}

func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}

type onWrite func()

func (f onWrite) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func size() specs.Box {
	width, height, err := term.GetSize(syscall.Stdout)
	if err != nil || width == 0 {
		width, height = 80, 24
	}
	return specs.Box{Width: uint(width), Height: uint(height)}
}

// env names a kind of terminal that every image has a description of.
func env() []string {
	kind := os.Getenv("TERM")
	if !slices.Contains([]string{"xterm", "screen", "tmux", "linux", "vt100", "dumb"}, strings.TrimSuffix(kind, "-256color")) {
		kind = "xterm-256color"
	}
	if colours := os.Getenv("COLORTERM"); colours != "" {
		return []string{"TERM=" + kind, "COLORTERM=" + colours}
	}
	return []string{"TERM=" + kind}
}
