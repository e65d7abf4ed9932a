package worktree

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/agentvm/agentvm/policy/hosttool"
)

// repo runs the host's git in a directory, with no hooks.
type repo struct {
	tools hosttool.Runner
	dir   string
	// usersConfig is set for the user's own repositories, which may need safe.directory. Elsewhere git
	// has none of the user's settings, among which are filters that a commit can call on.
	usersConfig bool
	// settings are pairs of a key and a value.
	settings [][2]string
}

func (r repo) in(dir string) repo {
	r.dir = dir
	return r
}

func (r repo) with(key, value string) repo {
	r.settings = append(slices.Clip(r.settings), [2]string{key, value})
	return r
}

func (r repo) env() []string {
	// Git sets such variables for a hook or an alias, and they would lead to another repository.
	env := slices.DeleteFunc(r.tools.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasPrefix(name, "GIT_") && !slices.Contains([]string{"GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH"}, name)
	})
	// The guest's git may be too old for reftables.
	env = append(env, "GIT_DEFAULT_REF_FORMAT=files", "GIT_ALLOW_PROTOCOL=file", "GIT_NO_REPLACE_OBJECTS=1", "GIT_OPTIONAL_LOCKS=0", "LC_ALL=C")
	if !r.usersConfig {
		env = append(env, "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1")
	}
	settings := r.with("core.hooksPath", "/dev/null").with("core.fsmonitor", "false").with("gc.auto", "0").with("maintenance.auto", "false").settings
	for i, s := range settings {
		env = append(env, fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", i, s[0]), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", i, s[1]))
	}
	return append(env, fmt.Sprint("GIT_CONFIG_COUNT=", len(settings)))
}

// git returns the output, without its last line end.
func (r repo) git(ctx context.Context, args ...string) (string, error) {
	return r.feed(ctx, "", args...)
}

// feed is git with an input.
func (r repo) feed(ctx context.Context, input string, args ...string) (string, error) {
	cmd, err := r.tools.Command(ctx, "git", append([]string{"-C", r.dir}, args...)...)
	if err != nil {
		return "", err
	}
	var stderr bytes.Buffer
	cmd.Env, cmd.Stdin, cmd.Stderr = r.env(), strings.NewReader(input), &stderr
	// On SIGTERM git removes its lock files.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %w: %.300s", args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSuffix(string(output), "\n"), nil
}

// each runs commands until one fails.
func (r repo) each(ctx context.Context, commands ...[]string) error {
	for _, args := range commands {
		if _, err := r.git(ctx, args...); err != nil {
			return err
		}
	}
	return nil
}

// commit returns the id of the commit that a revision leads to, or "".
func (r repo) commit(ctx context.Context, revision string) string {
	id, _ := r.git(ctx, "rev-parse", "--quiet", "--verify", "--end-of-options", revision+"^{commit}")
	return id
}

func (r repo) isAncestor(ctx context.Context, older, newer string) bool {
	_, err := r.git(ctx, "merge-base", "--is-ancestor", older, newer)
	return err == nil
}

// ref is a name and the object that it leads to.
type ref struct{ name, id string }

// refs returns those that start with any of the prefixes, or all.
func (r repo) refs(ctx context.Context, prefixes ...string) (refs []ref, err error) {
	output, err := r.git(ctx, append([]string{"for-each-ref", "--format=%(objectname) %(refname)"}, prefixes...)...)
	for line := range strings.Lines(output) {
		id, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		refs = append(refs, ref{name, id})
	}
	return refs, err
}

func idsOf(refs []ref) (ids []string) {
	for _, r := range refs {
		ids = append(ids, r.id)
	}
	return ids
}

// revList returns the lines of git rev-list for the commits that tips reach and known do not. It skips an id that the repository lacks.
func (r repo) revList(ctx context.Context, tips, known []string, options ...string) ([]string, error) {
	var input strings.Builder
	for _, id := range tips {
		input.WriteString(id + "\n")
	}
	for _, id := range known {
		if id != "" {
			input.WriteString("^" + id + "\n")
		}
	}
	output, err := r.feed(ctx, input.String(), append(append([]string{"rev-list", "--ignore-missing"}, options...), "--stdin")...)
	return split(output, '\n'), err
}

// split returns the parts that are not empty.
func split(text string, separator rune) []string {
	return strings.FieldsFunc(text, func(c rune) bool { return c == separator })
}

// fetchOptions keep a fetch to the refs that it names.
var fetchOptions = []string{"fetch", "--quiet", "--no-tags", "--no-prune", "--no-recurse-submodules", "--no-write-fetch-head"}

// entry is a file, link or submodule in a commit.
type entry struct{ mode, id, size, path string }

const submoduleMode = "160000"

func (r repo) entries(ctx context.Context, commit string) (entries []entry, err error) {
	output, err := r.git(ctx, "ls-tree", "-r", "-z", "--long", commit)
	for _, line := range split(output, 0) {
		head, path, _ := strings.Cut(line, "\t")
		if fields := strings.Fields(head); len(fields) == 4 {
			entries = append(entries, entry{mode: fields[0], id: fields[2], size: fields[3], path: path})
		}
	}
	return entries, err
}
