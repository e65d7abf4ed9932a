//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentvm/agentvm/integration/world"
	"github.com/agentvm/agentvm/launcher/receipt"
)

// developer uses `agentvm run` on a project, with a home of their own.
type developer struct {
	t *testing.T
	// dir is the project, which is a repository with a commit, and cwd where commands run.
	home, dir, cwd string
	// env holds variables for each command, and prefix what makes it this developer's.
	env, prefix []string
	// account is nil for root, who has the system's containerd.
	account *account
}

// asEither runs a test as root, and as a user with a private containerd.
func asEither(t *testing.T, test func(*testing.T, *developer)) {
	t.Run("root", func(t *testing.T) { test(t, newDeveloper(t)) })
	t.Run("rootless", func(t *testing.T) { test(t, newRootlessDeveloper(t)) })
}

// newRootlessDeveloper begins the test.
func newRootlessDeveloper(t *testing.T) *developer {
	t.Helper()
	begin(t)
	u := newAccount(t)
	return (&developer{t: t, home: u.home, prefix: u.command("env"), account: u, env: []string{"PATH=" + u.bin + ":" + u.path()}}).moveIn()
}

// newDeveloper begins the test.
func newDeveloper(t *testing.T) *developer {
	t.Helper()
	begin(t)
	home := tree(t, nil)
	prefix := []string{"env", "-i", "HOME=" + home, "PATH=" + filepath.Join(w.Output, "bin") + ":" + filepath.Join(w.Output, "tools/bin") + ":/usr/bin:/bin", "CONTAINERD_NAMESPACE=" + w.Namespace}
	return (&developer{t: t, home: home, prefix: prefix}).moveIn()
}

// pulled is the developer's image, which a loopback registry has.
const pulled = "images.test/pulled:latest"

func (d *developer) moveIn() *developer {
	d.t.Helper()
	d.dir, d.cwd = d.home+"/My App", d.home
	d.serveImages(func(string, string) world.ImageSpec { return developersImage(d.t) })
	d.onHost(`mkdir -p "My App/src" .config/agentvm .config/containerd; ln -s ` + world.RegistryHosts + ` .config/containerd/certs.d
		git config --global user.name 'Dev "D" Eloper'; git config --global user.email dev@example.com
		cd "My App"; git init -q -b main; echo one > src/file; git add -A; git commit -qm one`).ok()
	d.cwd = d.dir
	d.configure("")
	d.t.Cleanup(func() {
		d.cwd, d.env = d.home, slices.DeleteFunc(d.env, func(v string) bool { return strings.HasPrefix(v, "CONTAINERD_") })
		for _, s := range d.sandboxes() {
			d.cli("rm", "--force", "--files", "--yes", s.Name).ok()
		}
		if d.account == nil {
			d.cli("prune", "--older-than", "1s").ok()
		}
		must(d.t, os.RemoveAll(world.RegistryHosts))
	})
	return d
}

func developersImage(t *testing.T) world.ImageSpec {
	helper := strings.TrimSpace(execute(t, nil, "git", "--exec-path").stdout) + "/git-remote-https"
	return world.ImageSpec{Programs: []string{"curl", "git", helper, "ssh"}, Files: withRoots(map[string]string{})}
}

// withRoots adds the mock internet's certificate to an image's files.
func withRoots(files map[string]string) map[string]string {
	const path = "/etc/ssl/certs/ca-certificates.crt"
	roots, _ := os.ReadFile(path) // the world has made it
	files[path] = string(roots)
	return files
}

func (d *developer) serveImages(standIn func(repository, tag string) world.ImageSpec) {
	d.t.Helper()
	must(d.t, w.StartRegistry(d.t.Context(), standIn))
}

// configure replaces the user's own config.
func (d *developer) configure(text string) {
	d.t.Helper()
	if !strings.Contains(text, "image") {
		text = "image = '" + pulled + "'\n" + text
	}
	d.write("~/.config/agentvm/config.toml", text)
}

// write makes a file of the developer's, in the project or after "~/" in the home.
func (d *developer) write(name, text string) {
	d.t.Helper()
	path := filepath.Join(d.dir, name)
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		path = filepath.Join(d.home, rest)
	}
	d.execute(strings.NewReader(text), "sh", "-ec", `mkdir -p "$(dirname "$0")"; cat > "$0"`, path).ok()
}

func (d *developer) command(args ...string) []string {
	return slices.Concat(d.prefix, []string{"env", "-C", d.cwd}, d.env, args)
}

func (d *developer) execute(stdin io.Reader, args ...string) result {
	d.t.Helper()
	command := d.command(args...)
	r := execute(d.t, stdin, command[0], command[1:]...)
	r.command = strings.Join(args, " ")
	return r
}

func (d *developer) onHost(script string) result {
	d.t.Helper()
	return d.execute(nil, "sh", "-ec", script)
}

func (d *developer) cli(args ...string) result {
	d.t.Helper()
	return d.execute(nil, append([]string{"agentvm"}, args...)...)
}

// sh runs a script in the project's sandbox.
func (d *developer) sh(script string, flags ...string) result {
	d.t.Helper()
	return d.cli(slices.Concat([]string{"run"}, flags, []string{"--", "sh", "-ec", script})...)
}

// bootID tells one VM from another.
func (d *developer) bootID() string {
	d.t.Helper()
	return d.sh("cat /proc/sys/kernel/random/boot_id").ok().stdout
}

func (d *developer) onTerminal(args ...string) *terminal {
	d.t.Helper()
	command := d.command(args...)
	return startOnTerminal(d.t, command[0], command[1:]...)
}

// shell opens a session, and waits for its prompt.
func (d *developer) shell(flags ...string) *terminal {
	d.t.Helper()
	term := d.onTerminal(append([]string{"agentvm", "shell"}, flags...)...)
	term.await(d.t, "# ")
	return term
}

func (term *terminal) await(t *testing.T, want string) {
	t.Helper()
	must(t, world.Eventually(t.Context(), 2*time.Minute, func() error {
		if !strings.Contains(term.text(), want) {
			return fmt.Errorf("the terminal does not show %q", want)
		}
		return nil
	}))
}

// leave ends a shell, and requires the status.
func (term *terminal) leave(t *testing.T, status int) {
	t.Helper()
	fmt.Fprintf(term, "exit %d\r", status)
	if _ = term.cmd.Wait(); term.cmd.ProcessState.ExitCode() != status {
		t.Errorf("the shell ended with %s, want %d", term.cmd.ProcessState, status)
	}
}

type listedSandbox struct{ Name, Status, Home, Worktree string }

func (d *developer) sandboxes() (all []listedSandbox) {
	d.t.Helper()
	must(d.t, json.Unmarshal([]byte(d.cli("ls", "--json").ok().stdout), &all))
	return all
}

// only returns the developer's one sandbox, which must have the status.
func (d *developer) only(status string) listedSandbox {
	d.t.Helper()
	all := d.sandboxes()
	if len(all) != 1 || all[0].Status != status {
		d.t.Fatalf("want one sandbox that is %s, got %+v", status, all)
	}
	return all[0]
}

// receipt parses that of a run with --json.
func (r result) receipt() (parsed receipt.Receipt) {
	r.t.Helper()
	lines := strings.Split(strings.TrimSpace(r.stderr), "\n")
	if err := json.Unmarshal([]byte(lines[len(lines)-1]), &parsed); err != nil {
		r.t.Fatalf("%v: %s", err, r)
	}
	return parsed
}
