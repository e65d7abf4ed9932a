// Package atomicfile replaces a file in one step. After a kill, a crash or a full disk, its name
// has either the old contents or the new ones.
//
// The new contents go to a draft, which is synced and then renamed. Where the file system has
// O_TMPFILE, a draft has no name until it is complete. A draft's name follows from its target's, so
// the next write of that target finds and removes one that a killed process has left. That is why
// this is not renameio or continuity, whose random names stay for good.
package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// Write is [os.WriteFile] in one step. The file gets exactly perm, whatever the umask.
// A link at path is replaced, not followed.
func Write(path string, data []byte, perm fs.FileMode) error {
	f, err := Create(path, perm)
	if err != nil {
		return err
	}
	return f.CommitData(data)
}

// WriteIn is [Write] for a name below a root.
func WriteIn(root *os.Root, name string, data []byte, perm fs.FileMode) error {
	f, err := CreateIn(root, name, perm)
	if err != nil {
		return err
	}
	return f.CommitData(data)
}

// File is a draft, open for reading and writing. [File.Commit] publishes it, and [File.Close] discards it otherwise.
type File struct {
	*os.File
	// dir and name are the target's. The File owns dir.
	dir  *os.File
	name string
	// staging is the directory that [File.StageIn] has chosen, or -1.
	staging int
	// draft is the name that it has so far, if any.
	draft    draft
	skipSync bool
}

// Create starts a replacement for the file at path, whose directory must exist.
func Create(path string, perm fs.FileMode) (*File, error) {
	dir, err := os.OpenFile(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	return create(dir, path, perm)
}

// CreateIn is [Create] for a name below a root.
func CreateIn(root *os.Root, name string, perm fs.FileMode) (*File, error) {
	dir, err := root.OpenFile(filepath.Dir(name), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	return create(dir, filepath.Join(root.Name(), name), perm)
}

// CreateAt is [Create] for a name below a directory's descriptor. It follows no link.
func CreateAt(top int, name string, perm fs.FileMode) (*File, error) {
	dir, err := openParent(top, name)
	if err != nil {
		return nil, err
	}
	return create(dir, name, perm)
}

// CreateWithUmask is [CreateAt], but the umask narrows perm.
func CreateWithUmask(top int, name string, perm fs.FileMode) (*File, error) {
	dir, err := openParent(top, name)
	if err != nil {
		return nil, err
	}
	return openDraft(dir, name, perm)
}

func openParent(top int, name string) (*os.File, error) {
	fd, err := unix.Openat2(top, filepath.Dir(name), &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, writeError(name, err)
	}
	return os.NewFile(uintptr(fd), filepath.Dir(name)), nil
}

func writeError(path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: "write", Path: path, Err: err}
}

// openUnnamed is a variable so that tests can stand in for a file system without O_TMPFILE.
var openUnnamed = func(dir int, mode uint32) (int, error) {
	// Few FUSE servers have it, and agentvm's own judges a new file by its name.
	if stat := (unix.Statfs_t{}); unix.Fstatfs(dir, &stat) == nil && stat.Type == unix.FUSE_SUPER_MAGIC {
		return -1, unix.EOPNOTSUPP
	}
	return unix.Openat(dir, ".", unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, mode)
}

func create(dir *os.File, path string, perm fs.FileMode) (*File, error) {
	f, err := openDraft(dir, path, perm)
	if err == nil {
		_ = f.Chmod(perm.Perm()) // a file system without modes refuses
	}
	return f, err
}

func openDraft(dir *os.File, path string, perm fs.FileMode) (*File, error) {
	f, mode := &File{dir: dir, name: filepath.Base(path), staging: -1}, uint32(perm.Perm())
	fd, err := openUnnamed(int(dir.Fd()), mode)
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EISDIR) || errors.Is(err, unix.EINVAL) {
		f.draft, err = claim(int(dir.Fd()), f.name, func(d draft) (err error) {
			fd, err = d.createLocked(mode)
			return err
		})
	}
	if err != nil {
		dir.Close()
		return nil, writeError(path, err)
	}
	f.File = os.NewFile(uintptr(fd), path)
	return f, nil
}

// StageIn has a complete draft wait for its rename in another directory, if that is on the same
// mount. A kill then leaves nothing beside the target. The descriptor must stay open until Commit returns.
func (f *File) StageIn(dir int) { f.staging = dir }

// Commit syncs the draft, puts it in the target's place, and closes it.
func (f *File) Commit() error { return f.commit(true) }

// CommitNew is [File.Commit], but fails with [fs.ErrExist] if the target exists.
func (f *File) CommitNew() error { return f.commit(false) }

// SkipSync is for a file that need not survive a crash of the host, such as one with checksums.
func (f *File) SkipSync() { f.skipSync = true }

// CommitData writes data and commits it. It closes the draft either way.
func (f *File) CommitData(data []byte) error {
	defer f.Close()
	if _, err := f.Write(data); err != nil {
		return err
	}
	return f.Commit()
}

func (f *File) commit(replace bool) error {
	defer f.Close()
	if f.skipSync {
		return writeError(f.Name(), f.publish(replace))
	}
	if err := f.Sync(); err != nil {
		return err
	}
	if err := f.publish(replace); err != nil {
		return writeError(f.Name(), err)
	}
	return writeError(f.Name(), syncDir(int(f.dir.Fd())))
}

func (f *File) publish(replace bool) (err error) {
	dir := int(f.dir.Fd())
	if f.draft.name == "" {
		if err := f.link(draft{dir, f.name}); err == nil {
			SweepAt(dir, f.name)
			return nil
		} else if !replace || !errors.Is(err, unix.EEXIST) {
			return err
		}
		_ = unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB) // nobody else can have it yet
		if f.draft, err = stage(f.staging, dir, f.name, f.link); err != nil {
			return err
		}
	} else if err := f.stopWriting(); err != nil {
		return err
	}
	if replace {
		err = unix.Renameat(f.draft.dir, f.draft.name, dir, f.name)
	} else if err = unix.Renameat2(f.draft.dir, f.draft.name, dir, f.name, unix.RENAME_NOREPLACE); errors.Is(err, unix.EINVAL) {
		return unix.Linkat(f.draft.dir, f.draft.name, dir, f.name, 0) // NFS has no such flag
	}
	if err == nil {
		f.draft = draft{}
	}
	return err
}

// stopWriting closes a named draft, and keeps its lock through a reader. NFS reports
// errors on close, and agentvm's file server does not hold a file that is still being written.
func (f *File) stopWriting() error {
	fd, err := unix.Openat(f.draft.dir, f.draft.name, unix.O_RDONLY|openFlags, 0)
	if errors.Is(err, unix.EACCES) {
		return nil // its mode allows no reader, so the writer keeps the lock
	} else if err != nil {
		return err
	}
	_ = unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB) // as for the writer
	writer := f.File
	f.File = os.NewFile(uintptr(fd), writer.Name())
	return writer.Close()
}

// link gives an unnamed file a name. Before Linux 6.10 the first way takes a capability; the second takes /proc.
func (f *File) link(to draft) error {
	err := unix.Linkat(int(f.Fd()), "", to.dir, to.name, unix.AT_EMPTY_PATH)
	if errors.Is(err, unix.ENOENT) {
		return unix.Linkat(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(int(f.Fd())), to.dir, to.name, unix.AT_SYMLINK_FOLLOW)
	}
	return err
}

// Close discards the draft, unless it has been committed. It can be called again.
func (f *File) Close() error {
	if f.dir == nil {
		return nil
	}
	f.draft.remove()
	f.dir.Close()
	f.dir = nil
	return f.File.Close()
}

// syncDir makes a rename last. Some directories cannot be read, and some file systems cannot sync one.
func syncDir(dir int) error {
	fd, err := unix.Openat(dir, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		err = unix.Fsync(fd)
	}
	if errors.Is(err, unix.EACCES) || errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}
