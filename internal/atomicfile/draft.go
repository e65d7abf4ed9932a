package atomicfile

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// DraftPrefix starts the name of every draft on the host.
const DraftPrefix = ".agentvm-draft-"

// guestPrefix takes its place in a sandbox, whose file server refuses it the host's drafts.
const guestPrefix = ".agentvm-new-"

// maxDrafts bounds the writers of one file at one moment.
const maxDrafts = 1024

// IsDraft reports whether a path is a draft's, in any letter case. Listings skip those.
func IsDraft(path string) bool {
	return strings.HasPrefix(strings.ToLower(filepath.Base(path)), DraftPrefix)
}

// draft is a name in a directory. The writer of a draft holds a shared lock on it, so one without a lock is abandoned.
type draft struct {
	dir  int
	name string
}

func nthDraft(dir int, target string, n int) draft {
	return draft{dir, fmt.Sprintf("%s%.8x-%d", DraftPrefix, sha256.Sum256([]byte(target)), n)}
}

// claim calls create with one name for a draft of target after another, until it does not fail with EEXIST.
func claim(dir int, target string, create func(draft) error) (draft, error) {
	for n := range maxDrafts {
		d := nthDraft(dir, target, n)
		err := create(d)
		if errors.Is(err, fs.ErrPermission) {
			d.name = guestPrefix + strings.TrimPrefix(d.name, DraftPrefix)
			err = create(d)
		}
		if errors.Is(err, unix.EEXIST) && d.removeIfAbandoned() {
			err = create(d)
		}
		if err == nil {
			return d, nil
		} else if !errors.Is(err, unix.EEXIST) {
			return draft{}, err
		}
	}
	return draft{}, fmt.Errorf("%d drafts of it are in use", maxDrafts)
}

// stage is [claim] in the staging directory, or in dir if that fails.
func stage(staging, dir int, target string, create func(draft) error) (draft, error) {
	if staging >= 0 {
		if d, err := claim(staging, target, create); err == nil {
			return d, nil
		}
	}
	return claim(dir, target, create)
}

func (d draft) createLocked(mode uint32) (int, error) {
	fd, err := unix.Openat(d.dir, d.name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err == nil && !d.lock(fd, unix.LOCK_SH) {
		unix.Close(fd)
		return -1, unix.EEXIST // another writer took it for abandoned
	}
	return fd, err
}

// lock reports whether nobody else has the file, and it still has the draft's name.
func (d draft) lock(fd, how int) bool {
	var open, named unix.Stat_t
	return !errors.Is(unix.Flock(fd, how|unix.LOCK_NB), unix.EWOULDBLOCK) &&
		unix.Fstat(fd, &open) == nil && unix.Fstatat(d.dir, d.name, &named, unix.AT_SYMLINK_NOFOLLOW) == nil && open.Ino == named.Ino
}

// openFlags are for a draft's name, at which a sandbox can have put anything.
const openFlags = unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC

func (d draft) removeIfAbandoned() bool {
	fd, err := unix.Openat(d.dir, d.name, unix.O_RDWR|openFlags, 0) // NFS locks only what is open for writing
	if errors.Is(err, unix.EACCES) {
		fd, err = unix.Openat(d.dir, d.name, unix.O_RDONLY|openFlags, 0)
	}
	if err == nil {
		defer unix.Close(fd)
	}
	// A link cannot be locked. If its writer is alive after all, its rename fails and the target stays whole.
	return (errors.Is(err, unix.ELOOP) || err == nil && d.lock(fd, unix.LOCK_EX)) && unix.Unlinkat(d.dir, d.name, 0) == nil
}

func (d *draft) remove() {
	if d.name != "" {
		_ = unix.Unlinkat(d.dir, d.name, 0) // the next writer tries again
		d.name = ""
	}
}

// RemoveIfAbandoned removes a draft that a listing has found, unless its writer is alive.
func RemoveIfAbandoned(path string) { draft{unix.AT_FDCWD, path}.removeIfAbandoned() }

// SweepAt removes the drafts that killed writers of a name below a directory have left. Each write does so too.
func SweepAt(top int, name string) {
	dir, err := openParent(top, name)
	if err != nil {
		return
	}
	defer dir.Close()
	for n := range maxDrafts {
		d := nthDraft(int(dir.Fd()), filepath.Base(name), n)
		var st unix.Stat_t
		if unix.Fstatat(d.dir, d.name, &st, unix.AT_SYMLINK_NOFOLLOW) != nil {
			return
		}
		d.removeIfAbandoned()
	}
}

// SymlinkAt replaces a name below a directory with a symbolic link, in one step. It follows no link.
// If prepare is not nil, it can first set the owner or times of the new link, whose directory and name it gets.
func SymlinkAt(target string, top int, name string, prepare func(dir int, draft string)) error {
	return StagedSymlinkAt(-1, target, top, name, prepare)
}

// StagedSymlinkAt is [SymlinkAt] with a directory like that of [File.StageIn].
func StagedSymlinkAt(staging int, target string, top int, name string, prepare func(dir int, draft string)) error {
	dir, err := openParent(top, name)
	if err != nil {
		return err
	}
	defer dir.Close()
	_, err = stage(staging, int(dir.Fd()), filepath.Base(name), func(d draft) error {
		if err := unix.Symlinkat(target, d.dir, d.name); err != nil {
			return err
		}
		if prepare != nil {
			prepare(d.dir, d.name)
		}
		err := unix.Renameat(d.dir, d.name, int(dir.Fd()), filepath.Base(name))
		if err != nil {
			d.remove()
		}
		return err
	})
	if err != nil {
		return writeError(name, err)
	}
	return writeError(name, syncDir(int(dir.Fd())))
}

// LinkAt replaces a name below a directory with a hard link to the file at a descriptor, in one step.
// It follows no link, and does not sync the directory.
func LinkAt(fd, top int, name string) error {
	dir, err := openParent(top, name)
	if err != nil {
		return err
	}
	defer dir.Close()
	d, err := claim(int(dir.Fd()), filepath.Base(name), func(d draft) error {
		return unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", fd), d.dir, d.name, unix.AT_SYMLINK_FOLLOW)
	})
	if err != nil {
		return writeError(name, err)
	}
	defer d.remove() // a rename between two names of one file leaves both
	return writeError(name, unix.Renameat(d.dir, d.name, d.dir, filepath.Base(name)))
}
