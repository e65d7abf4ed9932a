package worktree

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/launcher/gitconfig"
	"github.com/agentvm/agentvm/policy/lazy"
)

// This file moves Git LFS objects between the project and the checkout. It does not run git-lfs,
// which takes a server's address from a committed file, and would go there with the user's credentials.

// lfsStore is a directory of LFS objects: below a top that no link may lead out of, a relative path.
type lfsStore struct{ top, dir string }

func lfsStoreOf(gitDir string, config gitconfig.Config) lfsStore {
	storage := cmp.Or(config.Get("lfs.storage"), "lfs")
	if filepath.IsLocal(storage) {
		return lfsStore{gitDir, filepath.Join(storage, "objects")}
	}
	if !filepath.IsAbs(storage) {
		storage = filepath.Join(gitDir, storage)
	}
	return lfsStore{storage, "objects"}
}

func (s lfsStore) path(oid string) string { return filepath.Join(s.dir, oid[:2], oid[2:4], oid) }

func (s lfsStore) open(oid string) (*os.File, error) {
	root, err := os.OpenRoot(s.top)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return openRegular(root, s.path(oid))
}

func (s lfsStore) size(oid string) (int64, error) {
	file, err := s.open(oid)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return file.Seek(0, io.SeekEnd)
}

// add stores an object, unless the store has it.
func (s lfsStore) add(oid string, from lfsStore) error {
	root, err := os.OpenRoot(s.top)
	if err != nil {
		return err
	}
	defer root.Close()
	if _, err := root.Lstat(s.path(oid)); err == nil {
		return nil
	}
	if err := root.MkdirAll(filepath.Dir(s.path(oid)), 0o777); err != nil {
		return err
	}
	return from.copyTo(root, s.path(oid), oid, 0o644)
}

var errDamagedObject = errors.New("its contents do not have that SHA-256")

// copyTo replaces a file with an object, if that has the contents that its name promises.
func (s lfsStore) copyTo(root *os.Root, name, oid string, perm fs.FileMode) error {
	source, err := s.open(oid)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := atomicfile.CreateIn(root, name, perm)
	if err != nil {
		return err
	}
	defer target.Close()
	if err := copyVerified(target, source, oid); err != nil {
		return err
	}
	return target.Commit()
}

func copyVerified(target io.Writer, source *os.File, oid string) error {
	sum := sha256.New()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	// A sandbox that is still running could make it grow.
	if _, err := io.CopyN(io.MultiWriter(target, sum), source, info.Size()); err != nil {
		return err
	}
	if hex.EncodeToString(sum.Sum(nil)) != oid {
		return fmt.Errorf("the LFS object %s is damaged: %w", source.Name(), errDamagedObject)
	}
	return nil
}

var (
	lfsObjectName = lazy.Regexp(`^[0-9a-f]{64}$`)
	// A pointer with an extension names other contents than the file's, and is left to git-lfs.
	lfsPointer = lazy.Regexp(`^version https://git-lfs\.github\.com/spec/v1\r?\noid sha256:([0-9a-f]{64})\r?\nsize \d+\s*$`)
)

// addAll stores the objects of another store.
func (s lfsStore) addAll(ctx context.Context, from lfsStore) error {
	root, err := os.OpenRoot(from.top)
	if err != nil {
		return err
	}
	defer root.Close()
	room := int64(maxCopied)
	return walkFiles(ctx, root, from.dir, func(name string) error {
		oid := filepath.Base(name)
		if !lfsObjectName().MatchString(oid) || name != from.path(oid) {
			return nil
		}
		if _, err := s.size(oid); err == nil {
			return nil
		}
		size, err := from.size(oid)
		if err != nil {
			return err
		}
		if room -= size; room < 0 {
			return fmt.Errorf("the new LFS objects in %s have more than %s; copy them yourself", filepath.Join(from.top, from.dir), maxCopied)
		}
		return s.add(oid, from)
	})
}

// maxPointer is from the specification of Git LFS.
const maxPointer = 1024

// largeFiles returns the paths in the index that Git LFS is to filter.
func (r repo) largeFiles(ctx context.Context) (map[string]bool, error) {
	listed, err := r.git(ctx, "ls-files", "-z", ":(attr:filter="+gitconfig.LFS+")")
	isLarge := map[string]bool{}
	for _, path := range split(listed, 0) {
		isLarge[path] = true
	}
	return isLarge, err
}

// matchesPointer reports whether a file has the contents that its pointer in the index names.
func (r repo) matchesPointer(ctx context.Context, path string) bool {
	text, _ := r.git(ctx, "cat-file", "blob", ":0:"+path) // that is then no pointer
	pointer := lfsPointer().FindStringSubmatch(text)
	root, err := os.OpenRoot(r.dir)
	if err != nil {
		return false
	}
	defer root.Close()
	file, err := openRegular(root, path)
	if err != nil {
		return false
	}
	defer file.Close()
	return pointer != nil && copyVerified(io.Discard, file, pointer[1]) == nil
}

// fillLargeFiles replaces a new clone's pointer files with the real ones.
func (d *draft) fillLargeFiles(ctx context.Context, clone repo, gitDir string, source lfsStore, entries []entry) error {
	isLarge, err := clone.largeFiles(ctx)
	if err != nil || len(isLarge) == 0 {
		return err
	}
	root, err := os.OpenRoot(clone.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var (
		filled  strings.Builder
		missing []string
	)
	for _, e := range entries {
		if size, _ := strconv.Atoi(e.size); !isLarge[e.path] || size >= maxPointer || !strings.HasPrefix(e.mode, "100") {
			continue
		}
		switch err := fillLargeFile(root, e.path, source, lfsStoreOf(gitDir, nil)); {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, errDamagedObject):
			missing = append(missing, e.path)
		case cmp.Or(err, ctx.Err()) != nil:
			return cmp.Or(err, ctx.Err())
		default:
			fmt.Fprintf(&filled, "%s %s\t%s\x00", e.mode, e.id, e.path)
		}
	}
	if len(missing) > 0 {
		d.notes = append(d.notes, fmt.Sprintf("%d of the worktree's LFS files, such as %.200q, are only pointers: your repository lacks their contents; run `git lfs fetch` there", len(missing), missing[0]))
	}
	// The index has the pointers' sizes, by which git would take the files for changed.
	if _, err := clone.feed(ctx, filled.String(), "update-index", "-z", "--index-info"); err != nil {
		return err
	}
	// A git without that filter must not store the real files.
	if _, err := clone.git(ctx, "config", "filter."+gitconfig.LFS+".required", "true"); err != nil {
		return err
	}
	return installLFSHooks(gitDir)
}

func fillLargeFile(root *os.Root, name string, source, own lfsStore) error {
	info, err := root.Lstat(name)
	if err != nil {
		return err
	}
	text, err := root.ReadFile(name)
	pointer := lfsPointer().FindSubmatch(text)
	if err != nil || pointer == nil {
		return err
	}
	oid := string(pointer[1])
	if err := own.add(oid, source); err != nil {
		return err
	}
	return own.copyTo(root, name, oid, info.Mode().Perm())
}

// installLFSHooks takes the places in which the guest's git-lfs would write its own hooks, which would be held for review.
// Only pre-push matters: the others serve file locking.
func installLFSHooks(gitDir string) error {
	if err := os.MkdirAll(filepath.Join(gitDir, "hooks"), 0o777); err != nil {
		return err
	}
	for name, command := range map[string]string{"pre-push": `exec git lfs pre-push "$@"`, "post-checkout": "exit 0", "post-commit": "exit 0", "post-merge": "exit 0"} {
		if err := os.WriteFile(filepath.Join(gitDir, "hooks", name), []byte("#!/bin/sh\n"+command+"\n"), 0o777); err != nil {
			return err
		}
	}
	return nil
}
