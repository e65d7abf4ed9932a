//go:build integration

package integration

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"

	"github.com/agentvm/agentvm/integration/world"
)

func TestOutputWaitsForASlowReader(t *testing.T) {
	begin(t)
	// The process ends long before its reader begins, with its output on the way.
	execute(t, nil, "sh", "-c", "ctr run --rm --runtime "+agentvm+" "+busybox+" slow seq 60000 | (sleep 8; wc -l)").prints("60000")
}

func TestStdinEnds(t *testing.T) {
	begin(t)
	execute(t, strings.NewReader("hi\n"), "nerdctl", runArgs(agentvm, "-i", busybox, "cat")...).prints("hi")
	execute(t, strings.NewReader(""), "nerdctl", runArgs(agentvm, "-i", busybox, "wc", "-c")...).prints("0")
	run(t, busybox, "wc", "-c").prints("0")

	const size = 200 << 20
	r := execute(t, world.Noise(size), "nerdctl", runArgs(agentvm, "-i", busybox, "cat")...).ok()
	if got, want := world.Sum(strings.NewReader(r.stdout)), world.Sum(world.Noise(size)); got != want {
		t.Errorf("%d bytes came back with the sum %s, want %d and %s", len(r.stdout), got, size, want)
	}
}

func TestStdinOfExec(t *testing.T) {
	begin(t)
	id := box(t, agentvm, busybox)
	source := tree(t, map[string]string{"a/b": strings.Repeat("text\n", 100000)})
	execute(t, nil, "sh", "-c", "tar cC "+source+" . | nerdctl exec -i "+id+" tar xC /tmp").ok()
	sh(t, id, "wc -l < /tmp/a/b").prints("100000")
	// Input that the process never reads holds nothing up.
	execute(t, world.Noise(16<<20), "nerdctl", "exec", "-i", id, "echo", "done").prints("done")
}

func TestLogs(t *testing.T) {
	begin(t)
	const script = "echo out; echo err >&2"
	id := strings.TrimSpace(nerdctl(t, "run", "-d", "--runtime", agentvm, busybox, "sh", "-c", script).ok().stdout)
	nerdctl(t, "wait", id).prints("0")
	eventually(t, "the logging binary has both streams", func() bool {
		r := nerdctl(t, "logs", id)
		return r.stdout == "out\n" && r.stderr == "err\n"
	})

	// With a terminal, both streams are one.
	id = strings.TrimSpace(nerdctl(t, "run", "-dt", "--runtime", agentvm, busybox, "sh", "-c", script).ok().stdout)
	eventually(t, "the logging binary has the terminal", func() bool { return nerdctl(t, "logs", id).stdout == "out\r\nerr\r\n" })

	// The second version of the protocol has the binary say that it is ready.
	dir := tree(t, map[string]string{"logger": "#!/bin/sh\necho >&5; /bin/cat <&3 > \"$0.$CONTAINER_ID\"\n"})
	must(t, os.Chmod(dir+"/logger", 0o755))
	ctr(t, "run", "--rm", "--runtime", agentvm, "--log-uri", "binary-v2://"+dir+"/logger", busybox, "v2", "sh", "-c", script).ok()
	expectFile(t, dir+"/logger.v2", "out\n")
	ctr(t, "run", "--rm", "--runtime", agentvm, "--log-uri", "binary-v2:///bin/true", busybox, "v2", "true").fails("before it was ready")

	file := filepath.Join(t.TempDir(), "new", "log")
	ctr(t, "run", "--rm", "--runtime", agentvm, "--log-uri", "file://"+file, busybox, "logged", "sh", "-c", script).ok()
	text, err := os.ReadFile(file)
	if got := slices.Sorted(strings.FieldsSeq(string(text))); err != nil || !slices.Equal(got, []string{"err", "out"}) {
		t.Errorf("the log file holds %q (%v), want both streams", text, err)
	}
}

// terminal is a client that runs on a pseudo-terminal.
type terminal struct {
	*os.File
	cmd *exec.Cmd

	mu     sync.Mutex
	screen bytes.Buffer
}

func startOnTerminal(t *testing.T, name string, args ...string) *terminal {
	t.Helper()
	term := &terminal{cmd: exec.CommandContext(t.Context(), name, args...)}
	var err error
	term.File, err = pty.StartWithSize(term.cmd, &pty.Winsize{Rows: 31, Cols: 101})
	must(t, err)
	t.Cleanup(func() {
		term.Close()
		if t.Failed() {
			t.Logf("the terminal shows:\n%s", term.text())
		}
	})
	go func() {
		for buf := make([]byte, 4096); ; {
			n, err := term.Read(buf)
			term.mu.Lock()
			term.screen.Write(buf[:n])
			term.mu.Unlock()
			if err != nil {
				return
			}
		}
	}()
	return term
}

func (term *terminal) text() string {
	term.mu.Lock()
	defer term.mu.Unlock()
	return term.screen.String()
}

// enter types keys, and waits for want to appear after them.
func (term *terminal) enter(t *testing.T, keys, want string) {
	t.Helper()
	start := len(term.text())
	_, err := io.WriteString(term, keys)
	must(t, err)
	eventually(t, fmt.Sprintf("the terminal shows %q", want), func() bool { return strings.Contains(term.text()[start:], want) })
}

func TestTerminal(t *testing.T) {
	for name, args := range map[string]func(*testing.T) []string{
		"run":  func(*testing.T) []string { return runArgs(agentvm, "-it", busybox, "sh") },
		"exec": func(t *testing.T) []string { return []string{"exec", "-it", box(t, agentvm, busybox), "sh"} },
	} {
		t.Run(name, func(t *testing.T) {
			begin(t)
			term := startOnTerminal(t, "nerdctl", args(t)...)
			term.enter(t, "", "/ # ")
			term.enter(t, "tty\r", "/dev/pts/0")
			const awaitSize = "until [ \"$(stty size)\" = '%d %d' ]; do sleep 0.1; done; echo size$((1+1))\r"
			term.enter(t, fmt.Sprintf(awaitSize, 31, 101), "size2")
			must(t, pty.Setsize(term.File, &pty.Winsize{Rows: 50, Cols: 132}))
			term.enter(t, fmt.Sprintf(awaitSize, 50, 132), "size2")

			term.enter(t, "sh -c 'echo asleep$((1+1)); exec sleep 600'\r", "asleep2")
			term.enter(t, "\x03", "/ # ")
			term.enter(t, "echo status$?\r", "status130")
			term.enter(t, "echo last$((1+1)); exit\r", "last2")
			must(t, term.cmd.Wait())
		})
	}
}
