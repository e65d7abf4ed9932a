// Package hosttool asks the user's own programs, such as git and npm, for their
// settings. A project can be an agent's work, so nothing in it is run or read on the way.
package hosttool

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agentvm/agentvm/policy"
)

const timeout = 30 * time.Second

// Runner runs programs in the root directory, with the user's environment less
// whatever leads into a project.
type Runner struct {
	// Projects are directories, in each spelling that they have.
	Projects []string
}

// Environ returns that environment.
func (r Runner) Environ() []string {
	env := []string{"PWD=/", "PATH=" + strings.Join(r.path(), ":")}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		// `npm run` exports the project's settings.
		fromScript := strings.HasPrefix(name, "npm_") && os.Getenv("npm_execpath") != ""
		inProject := slices.ContainsFunc(r.Projects, func(dir string) bool {
			return strings.HasSuffix(value, dir) || strings.Contains(value, dir+"/") || strings.Contains(value, dir+":")
		})
		if name != "PWD" && name != "PATH" && !fromScript && !inProject {
			env = append(env, entry)
		}
	}
	return env
}

func (r Runner) path() []string {
	return slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) || r.holds(dir) })
}

func (r Runner) holds(path string) bool {
	resolved, _ := filepath.EvalSymlinks(path) // it need not exist
	return slices.ContainsFunc(r.Projects, func(dir string) bool { return policy.Within(dir, path) || policy.Within(dir, resolved) })
}

// Command returns one for a program on PATH.
func (r Runner) Command(ctx context.Context, name string, args ...string) (*exec.Cmd, error) {
	for _, dir := range r.path() {
		if program, err := exec.LookPath(filepath.Join(dir, name)); err == nil && !r.holds(program) {
			cmd := exec.CommandContext(ctx, program, args...)
			cmd.Dir, cmd.Env, cmd.WaitDelay = "/", r.Environ(), time.Second
			return cmd, nil
		}
	}
	return nil, fmt.Errorf("%s is not on PATH outside the project", name)
}

// Output runs a program that is quick, and returns what it printed.
func (r Runner) Output(ctx context.Context, stdin []byte, name string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return r.Await(ctx, stdin, name, args...)
}

// Await is Output for a program that may take as long as ctx allows.
func (r Runner) Await(ctx context.Context, stdin []byte, name string, args ...string) ([]byte, error) {
	cmd, err := r.Command(ctx, name, args...)
	if err != nil {
		return nil, err
	}
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = bytes.NewReader(stdin), &stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %.300s", name, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return output, nil
}
