package layers

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/approval"
	"github.com/agentvm/agentvm/policy/configfile"
	"github.com/agentvm/agentvm/policy/hosttool"
)

// Checkout is the project around the working directory. An agent can have written
// all that it is found by, so nothing is granted on its word alone. Its paths have
// their links resolved.
type Checkout struct {
	// Dir is the working directory, and Spelt is that as the shell has it.
	Dir, Spelt string
	// Root is the top of the checkout, or without one Dir.
	Root string
	// Worktree is set when Root is a bare checkout, and Dir is in a worktree inside it.
	Worktree string
	// Origin is the repository that git's config names, as a relative path.
	Origin string

	// outer is the outermost project around Dir, and is empty in the home directory.
	outer    string
	exposure exposure
	// gitDir is the one that all worktrees share, and is empty outside git.
	gitDir string
	// remote is the URL that Origin was made from. It can hold a password.
	remote string
	// unreadable says why git's config could not be read.
	unreadable error

	// foundTop and found are what git's files say now. recorded is empty unless the top comes from a record.
	foundTop        string
	found, recorded approval.Layout
	// unapproved says, to follow "the sandbox will", what a run here must ask first.
	unapproved string
}

// FindCheckout looks up from the working directory.
func FindCheckout(ctx context.Context, dirs Dirs) (Checkout, error) {
	spelt, err := os.Getwd()
	if err != nil {
		return Checkout{}, fmt.Errorf("the working directory: %w", err)
	}
	c := Checkout{Spelt: spelt, Dir: Resolve(spelt), Root: Resolve(spelt), exposure: exposure{dirs.Approvals(), map[string]bool{}}}
	if link := PlantedLink(spelt, func(dir string) bool { return c.exposure.project(dir) != "" }); link != "" {
		return c, fmt.Errorf("the working directory is %s, by way of the link %s, which a sandbox may have made; if you mean to be there, run `cd -P .`", c.Dir, link)
	}
	if c.outer = c.exposure.project(c.Dir); c.outer == "" && !HoldsHome(c.Dir) {
		c.outer = c.Dir
	}
	for dir := range Upward(c.Dir) {
		if c.gitDir = GitDirOf(dir); c.gitDir != "" {
			c.Root = dir
			c.readConfig(ctx)
			break
		}
	}
	err = c.keepRecordedTop()
	return c, err
}

// GitDirOf returns the shared git directory of a checkout whose top is dir, if it is one.
func GitDirOf(dir string) string {
	gitDir := Resolve(filepath.Join(dir, ".git"))
	if _, err := os.Stat(gitDir); err != nil {
		gitDir = dir // a bare repository
	}
	gitDir = cmp.Or(pointedTo(gitDir, "gitdir:"), gitDir)
	gitDir = cmp.Or(pointedTo(filepath.Join(gitDir, "commondir"), ""), gitDir)
	for _, name := range []string{"HEAD", "objects", "refs"} {
		if _, err := os.Stat(filepath.Join(gitDir, name)); err != nil {
			return ""
		}
	}
	return gitDir
}

// pointedTo returns the path in one of git's files that hold nothing else.
func pointedTo(file, prefix string) string {
	data, _ := configfile.ReadWithin(filepath.Dir(file), file) // usually it is no such file
	target := strings.TrimSpace(strings.TrimPrefix(string(data), prefix))
	if target == "" || len(target) > 4096 {
		return ""
	}
	if !filepath.IsAbs(target) {
		target = filepath.Join(filepath.Dir(file), target)
	}
	return Resolve(target)
}

// readConfig gives git only the text, so that it follows no include and finds no repository.
func (c *Checkout) readConfig(ctx context.Context) {
	text, err := configfile.ReadWithin(c.gitDir, filepath.Join(c.gitDir, "config"))
	if err == nil {
		text, err = c.Tools().Output(ctx, text, "git", "config", "--file", "-", "--null", "--list")
	}
	if c.unreadable = err; err != nil {
		return
	}
	entries := strings.Split(string(text), "\x00")
	for _, entry := range entries {
		if address, ok := strings.CutPrefix(entry, "remote.origin.url\n"); ok && c.Origin == "" {
			c.Origin, c.remote = originKey(address), address
		}
	}
	bareRoot := c.gitDir
	if parent := filepath.Dir(c.gitDir); GitDirOf(parent) == c.gitDir {
		bareRoot = parent
	}
	if slices.Contains(entries, "core.bare\ntrue") && bareRoot != c.Root && policy.Within(bareRoot, c.Root) {
		c.Root, c.Worktree = bareRoot, c.Root
	}
}

var scpSyntax = regexp.MustCompile(`^(?:[^/@]*@)?([^/:]+):([^/].*|/[^/].*)$`)

// originKey returns HOST/PATH, which is the same however a repository is reached.
func originKey(address string) string {
	host, name := "local", strings.TrimSpace(address)
	if parts := scpSyntax.FindStringSubmatch(name); parts != nil {
		host, name = parts[1], parts[2]
	} else if u, err := url.Parse(name); err == nil && u.Scheme != "" {
		host, name = cmp.Or(u.Hostname(), host), u.Path
	} else if !path.IsAbs(name) {
		return "" // it means something else in each clone
	}
	if name = strings.TrimSuffix(path.Clean("/"+name), ".git"); strings.Trim(host, ".") == "" || len(name) > 1024 {
		return ""
	}
	if host != "local" {
		host, name = strings.ToLower(host), strings.ToLower(name)
	}
	return strings.TrimSuffix(host+name, "/")
}

// dirs returns those whose files count, from the top down. They go on above the
// checkout, since an agent can make any directory look like the top of one.
func (c Checkout) dirs() []string { return downward(c.Dir) }

// ignores reports whether a directory's files are a worktree's, which do not count.
func (c Checkout) ignores(dir string) bool { return c.Worktree != "" && policy.Within(c.Worktree, dir) }

// spelling returns a directory above the working one as the shell would write it.
func (c Checkout) spelling(dir string) string {
	for spelt := range Upward(c.Spelt) {
		if Resolve(spelt) == dir {
			return spelt
		}
	}
	return dir
}

// Top is that of the working tree, or without one the working directory.
func (c Checkout) Top() string { return cmp.Or(c.Worktree, c.Root) }

// Tools keeps clear of the project.
func (c Checkout) Tools() hosttool.Runner {
	if c.outer == "" {
		return hosttool.Runner{}
	}
	return hosttool.Runner{Projects: []string{c.outer, c.spelling(c.outer)}}
}

func (c Checkout) getenv(name string) string {
	if name == "PWD" {
		return c.Spelt
	}
	return os.Getenv(name)
}
