//go:build integration

package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/integration/world"
	"github.com/agentvm/agentvm/policy/compile"
	"github.com/agentvm/agentvm/runtime/share"
)

const (
	agentvm = compile.Runtime
	runc    = "io.containerd.runc.v2"
	busybox = world.Image
	// tools adds curl, git and probe to busybox.
	tools = "images.test/tools:latest"

	// patience bounds every wait. Only a test that has already failed uses it up.
	patience = 10 * time.Minute
)

var w *world.World

func TestMain(m *testing.M) {
	share.Dispatch() // the nested host's root comes from agentvm's own file server
	world.Enter()
	ctx := context.Background()
	var err error
	// The nested test host is too slow for the tools image.
	if w, err = world.Start(ctx); err == nil && !w.Nested {
		err = w.Import(ctx, world.ImageSpec{Name: tools, Programs: []string{"curl", "git", "probe"}})
	}
	if err != nil {
		logrus.Fatal(err)
	}
	fmt.Println("accelerator:", w.Accelerator)
	os.Exit(m.Run())
}

// begin starts every test. When the test ends it removes the containers, and
// fails if anything else is left.
func begin(t *testing.T) {
	t.Helper()
	w.Internet.TakeVisits()
	logStart := len(w.Log())
	t.Cleanup(func() {
		for id := range strings.FieldsSeq(nerdctl(t, "ps", "-aq").stdout) {
			nerdctl(t, "rm", "-f", id)
		}
		expectNothingLeft(t)
		must(t, w.SetNodeConfig(""))
		if t.Failed() {
			// Its own progress would bury what the shims say.
			lines := slices.DeleteFunc(strings.Split(w.Log()[logStart:], "\n"), func(line string) bool {
				return strings.Contains(line, "level=info") && !strings.Contains(line, agentvm)
			})
			t.Logf("containerd's log:\n%.20000s", strings.Join(lines, "\n"))
		}
	})
}

// blamed are the leftovers that have failed a test. They do not fail the later ones too.
var blamed []string

func expectNothingLeft(t *testing.T) {
	t.Helper()
	var left []string
	if err := world.Eventually(context.WithoutCancel(t.Context()), 20*time.Second, func() error {
		if left = slices.DeleteFunc(w.Leftovers(), func(s string) bool { return slices.Contains(blamed, s) }); len(left) > 0 {
			return errors.New(strings.Join(left, "\n"))
		}
		return nil
	}); err != nil {
		t.Errorf("left behind:\n%v", err)
		blamed = append(blamed, left...)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, check func() bool) {
	t.Helper()
	must(t, world.Eventually(t.Context(), time.Minute, func() error {
		if !check() {
			return errors.New("gave up waiting until " + what)
		}
		return nil
	}))
}

// startServer runs a program until the test ends, and waits for it to make a file.
func startServer(t *testing.T, cmd *exec.Cmd, file string) {
	t.Helper()
	cmd.Stderr = t.Output()
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test's context kills it
	eventually(t, file+" exists", func() bool { return unix.Access(file, unix.F_OK) == nil })
}

// result is how a command ended.
type result struct {
	t              *testing.T
	command        string
	stdout, stderr string
	status         int
}

func execute(t *testing.T, stdin io.Reader, name string, args ...string) result {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = stdin, &stdout, &stderr, time.Second
	if err := cmd.Run(); cmd.ProcessState == nil || ctx.Err() != nil {
		t.Errorf("%s did not end: %v\n%.2000s%.2000s", cmd, err, &stdout, &stderr)
	}
	return result{t: t, command: cmd.String(), stdout: stdout.String(), stderr: stderr.String(), status: cmd.ProcessState.ExitCode()}
}

func nerdctl(t *testing.T, args ...string) result {
	t.Helper()
	return execute(t, nil, "nerdctl", args...)
}

func ctr(t *testing.T, args ...string) result {
	t.Helper()
	return execute(t, nil, "ctr", args...)
}

// runArgs avoids nerdctl's log driver, which loses the end of attached output under runc too.
func runArgs(runtime string, args ...string) []string {
	return append([]string{"run", "--rm", "--log-driver", "none", "--runtime", runtime}, args...)
}

// run runs a container under agentvm. args are flags, an image and a command.
func run(t *testing.T, args ...string) result {
	t.Helper()
	return nerdctl(t, runArgs(agentvm, args...)...)
}

// box starts a container that sleeps, and returns its id. args are flags and an image.
func box(t *testing.T, runtime string, args ...string) string {
	t.Helper()
	args = slices.Concat([]string{"run", "-d", "--runtime", runtime}, args, []string{"sleep", "3600"})
	return strings.TrimSpace(nerdctl(t, args...).ok().stdout)
}

// sh runs a script in a running container.
func sh(t *testing.T, id, script string) result {
	t.Helper()
	return nerdctl(t, "exec", id, "sh", "-c", script)
}

// compareWithRunc runs a case under both runtimes, and requires the same outcome.
func compareWithRunc(t *testing.T, run func(runtime string) result) result {
	t.Helper()
	want, got := run(runc), run(agentvm)
	if got.stdout != want.stdout || got.status != want.status {
		t.Errorf("agentvm: %s\nrunc: %s", got, want)
	}
	return got
}

func annotation(key, value string) string { return "--annotation=io.agentvm." + key + "=" + value }

var containerProfile = annotation("profile", "container")

func (r result) String() string {
	return fmt.Sprintf("%.400s\nstatus %d\nstdout: %.4000s\nstderr: %.4000s", r.command, r.status, r.stdout, r.stderr)
}

func (r result) ok() result {
	r.t.Helper()
	if r.status != 0 {
		r.t.Fatalf("failed: %s", r)
	}
	return r
}

// prints requires success and exactly these lines.
func (r result) prints(lines ...string) {
	r.t.Helper()
	if want := strings.Join(append(lines, ""), "\n"); r.status != 0 || r.stdout != want {
		r.t.Errorf("%s\nwant stdout: %s", r, want)
	}
}

// has requires each of the phrases in the standard output.
func (r result) has(phrases ...string) {
	r.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(r.stdout, phrase) {
			r.t.Errorf("the output lacks %q: %s", phrase, r)
		}
	}
}

// says requires each of the phrases in the standard error.
func (r result) says(phrases ...string) result {
	r.t.Helper()
	// nerdctl logs its error as a quoted string.
	stderr := strings.ReplaceAll(r.stderr, `\"`, `"`)
	for _, phrase := range phrases {
		if !strings.Contains(stderr, phrase) {
			r.t.Errorf("the standard error lacks %q: %s", phrase, r)
		}
	}
	return r
}

func (r result) exits(status int) result {
	r.t.Helper()
	if r.status != status {
		r.t.Errorf("want the status %d: %s", status, r)
	}
	return r
}

// fails requires failure, with each of the phrases in the standard error.
func (r result) fails(phrases ...string) {
	r.t.Helper()
	if r.status == 0 {
		r.t.Errorf("succeeded: %s", r)
	}
	r.says(phrases...)
}

// tree makes a directory with the given files, and returns its path.
func tree(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o755))
	for name, contents := range files {
		write(t, filepath.Join(dir, name), contents)
	}
	return dir
}

func write(t *testing.T, path, contents string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(contents), 0o644))
}

func expectFile(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

func expectVisits(t *testing.T, want ...string) {
	t.Helper()
	slices.Sort(want)
	if got := w.Internet.TakeVisits(); !slices.Equal(got, want) {
		t.Errorf("the mock internet saw %q, want %q", got, want)
	}
}

// The names of a sandbox's processes.
const (
	shimProcess    = "containerd-shim-agentvm-v2"
	qemuProcess    = "qemu-system-x86_64"
	shareProcess   = "agentvm-share"
	gatewayProcess = "agentvm-gateway"
	holderProcess  = "agentvm-holder"
)

// process waits for the world's one process of that name.
func process(t *testing.T, name string) world.Process {
	t.Helper()
	var found []world.Process
	eventually(t, "there is one "+name, func() bool {
		found = slices.DeleteFunc(w.Processes(), func(p world.Process) bool { return p.Name != name })
		return len(found) == 1
	})
	return found[0]
}
