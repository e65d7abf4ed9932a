package worktree

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/launcher/gitconfig"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
	"github.com/agentvm/agentvm/policy/lazy"
)

// snapshot is a bare repository with the refs and objects of a git directory that a sandbox has written, and nothing
// else of it: no config, hooks, alternates, links or special files. So the host's git can run in it.
//
// It has the refs as the host has them, and not the updates that the file server holds for review.
type snapshot struct {
	repo
	// config is that of the original. Git never obeys it.
	config  gitconfig.Config
	scratch *project.Scratch
}

var (
	refFile    = lazy.Regexp(`^(?:HEAD|packed-refs|shallow|(?:refs|reftable)/.+)$`)
	objectFile = lazy.Regexp(`^objects/(?:[0-9a-f]{2}/[0-9a-f]{38,62}|pack/[\w-]+\.(?:pack|idx))$`)
)

// Bounds on what is read of a git directory.
const (
	maxConfig   = 1 << 20
	maxRefBytes = 256 << 20
	maxRefFiles = 100_000
	// maxCopied is the default quota of the checkout. A sparse file could claim any size.
	maxCopied = 16 * policy.GiB
)

// takeSnapshot takes a git directory's path below a checkout.
func (w Worktree) takeSnapshot(ctx context.Context, checkout, gitDir string) (_ *snapshot, err error) {
	top, err := os.OpenRoot(checkout)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	// A link could lead to where the file server has not judged the refs.
	if hasLink(checkout, gitDir) {
		return nil, fmt.Errorf("%s is reached through a link", gitDir)
	}
	source, err := top.OpenRoot(gitDir)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	scratch, err := w.Store.Scratch()
	if err != nil {
		return nil, err
	}
	s := &snapshot{repo: repo{tools: w.Tools, dir: scratch.Dir}, scratch: scratch}
	if err := s.fill(ctx, source); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// hasLink reports whether a link is on the way from a directory to a path below it.
func hasLink(top, path string) bool {
	return layers.Resolve(filepath.Join(top, path)) != filepath.Join(layers.Resolve(top), path)
}

func (s *snapshot) close() { s.scratch.Close() }

func (s *snapshot) fill(ctx context.Context, source *os.Root) error {
	if text, err := readRegular(source, "config", maxConfig); err == nil {
		listed, _ := s.in("/").feed(ctx, string(text), "config", "--file", "-", "--no-includes", "--null", "--list") // git's defaults may do
		s.config = gitconfig.Parse(listed)
	}
	var own gitconfig.Config
	own.Add("core.repositoryformatversion", "1")
	own.Add("core.bare", "true")
	own.Add("extensions.objectformat", s.objectFormat())
	if s.config.Get("extensions.refstorage") == "reftable" {
		own.Add("extensions.refstorage", "reftable")
	}
	for _, dir := range []string{"refs", "objects/info"} {
		if err := os.MkdirAll(filepath.Join(s.dir, dir), 0o700); err != nil {
			return err
		}
	}
	if err := s.write("config", []byte(own.String())); err != nil {
		return err
	}
	// Refs come first, so that their objects are there even if the sandbox is still at work.
	if err := s.copyRefs(ctx, source); err != nil {
		return err
	}
	return walkFiles(ctx, source, "objects", func(name string) error {
		if !objectFile().MatchString(name) {
			return nil
		}
		return s.link(source, name)
	})
}

func (s *snapshot) objectFormat() string {
	if s.config.Get("extensions.objectformat") == "sha256" {
		return "sha256"
	}
	return "sha1"
}

func (s *snapshot) write(name string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(filepath.Join(s.dir, name)), 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(s.dir, name), data, 0o600)
}

func (s *snapshot) copyRefs(ctx context.Context, source *os.Root) error {
	// Without a HEAD, git would not see a repository.
	if err := s.write("HEAD", []byte("ref: refs/heads/.invalid\n")); err != nil {
		return err
	}
	files, room := 0, int64(maxRefBytes)
	for _, start := range []string{"HEAD", "refs", "packed-refs", "reftable", "shallow"} {
		if err := walkFiles(ctx, source, start, func(name string) error {
			if !refFile().MatchString(name) || strings.HasSuffix(name, ".lock") {
				return nil
			}
			if files++; files > maxRefFiles {
				return fmt.Errorf("it has more than %d loose refs; run `git pack-refs --all` in the sandbox", maxRefFiles)
			}
			data, err := readRegular(source, name, room)
			if err != nil {
				return err
			}
			room -= int64(len(data))
			return s.write(name, data)
		}); err != nil {
			return err
		}
	}
	return nil
}

// link gives the snapshot a hard link to a file, or failing that a copy.
func (s *snapshot) link(source *os.Root, name string) error {
	file, err := openRegular(source, name)
	if err != nil {
		return err
	}
	defer file.Close()
	target := filepath.Join(s.dir, name)
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	if unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", file.Fd()), unix.AT_FDCWD, target, unix.AT_SYMLINK_FOLLOW) == nil {
		return nil
	}
	copied, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, io.LimitReader(file, int64(maxCopied)))
	return errors.Join(err, copied.Close())
}

// borrow lets git in the snapshot see another repository's objects too.
func (s *snapshot) borrow(gitDir string) error {
	quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(filepath.Join(gitDir, "objects"))
	return s.write("objects/info/alternates", []byte(`"`+quoted+"\"\n"))
}

// walkFiles visits the regular files at or below a path, which need not exist. It follows no link at or below that path.
func walkFiles(ctx context.Context, root *os.Root, start string, visit func(name string) error) error {
	info, err := root.Lstat(start)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().IsRegular():
		return visit(start)
	case !info.IsDir():
		return nil
	}
	names, err := namesIn(root, start)
	for _, name := range names {
		if err != nil {
			break
		}
		if err = context.Cause(ctx); err == nil {
			err = walkFiles(ctx, root, start+"/"+name, visit)
		}
	}
	return err
}

// maxPath is Linux's bound, which also bounds the depth of a walk.
const maxPath = 4096

// namesIn lists a directory. Unlike package fs, it takes names that are not UTF-8.
func namesIn(root *os.Root, dir string) ([]string, error) {
	if len(dir) > maxPath {
		return nil, fmt.Errorf("%.100s...: %w", dir, syscall.ENAMETOOLONG)
	}
	file, err := root.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	names, err := file.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

// openRegular does not wait for a FIFO's writer.
func openRegular(root *os.Root, name string) (*os.File, error) {
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, fmt.Errorf("%s is not a regular file", file.Name())
	}
	return file, nil
}

func readRegular(root *os.Root, name string, limit int64) ([]byte, error) {
	file, err := openRegular(root, name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is too large", file.Name())
	}
	return data, err
}
