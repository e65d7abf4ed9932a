package restore

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/beneath"
	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/runtime/paths"
)

// inode is a file that an undo changes in place. One without a volume has no name yet, and needs no journal.
type inode struct {
	fd int
	journal.State
	volume *journal.Volume
	path   string
}

func (p place) open() (inode, error) {
	name := p.Name
	if name == "" {
		name = "."
	}
	fd, err := beneath.Open(p.Dir, name, unix.O_PATH)
	if errors.Is(err, unix.EACCES) && p.Name == "" {
		fd, err = unix.FcntlInt(uintptr(p.Dir), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		return inode{}, err
	}
	s, err := journal.Stat(fd, "")
	if err != nil {
		_ = unix.Close(fd)
	}
	return inode{fd, s, p.volume, p.Path}, err
}

func (i inode) close() { _ = unix.Close(i.fd) }

func (i inode) change(edit journal.Edit, change func() error) error {
	if i.volume == nil {
		return change()
	}
	return i.volume.Change(i.fd, i.Inode, edit, func() string { return i.path }, change)
}

func (i inode) chmod(mode uint32) error {
	return i.change(journal.Edit{}, func() error { return unix.Chmod(paths.OfFD(i.fd), mode&^unix.S_IFMT) })
}

// isClosed reports whether a file's mode keeps this process from reading or writing it.
func isClosed(s journal.State) bool {
	return s.IsRegular() && s.Mode&0o600 != 0o600 && os.Geteuid() != 0
}

// withAccess runs a change for which the journal must read the file at a place, whatever its mode.
func (u *undoer) withAccess(at place, now journal.State, change func() error) error {
	if !isClosed(now) || now.Mode&0o400 != 0 {
		return change()
	}
	i, err := at.open()
	if err != nil {
		return err
	}
	defer i.close()
	if err := i.chmod(i.Mode | 0o400); err != nil {
		return err
	}
	defer func() { _ = i.chmod(i.Mode) }() // that is for its other names
	return change()
}

// write runs a change to the contents. The caller sets the mode afterwards.
func (i inode) write(destroys journal.Span, change func(file int) error) error {
	if now, err := journal.Stat(i.fd, ""); err == nil && isClosed(now) {
		if err := i.chmod(now.Mode | 0o600); err != nil {
			return err
		}
	}
	file, err := unix.Open(paths.OfFD(i.fd), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(file)
	return i.change(journal.Edit{Contents: true, Destroys: destroys}, func() error { return change(file) })
}

func (i inode) patch(v *journal.Version) error {
	if err := i.write(journal.From(v.Size), func(file int) error { return unix.Ftruncate(file, v.Size) }); err != nil {
		return err
	}
	for _, e := range v.Extents() {
		if err := i.write(journal.Range(e.Offset, e.Length), func(file int) error {
			if e.IsHole() {
				return punch(file, e)
			}
			return e.CopyTo(file)
		}); err != nil {
			return err
		}
	}
	return nil
}

func punch(file int, e journal.Extent) error {
	err := unix.Fallocate(file, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, e.Offset, e.Length)
	if !errors.Is(err, unix.EOPNOTSUPP) {
		return err
	}
	out, err := os.OpenFile(paths.OfFD(file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer out.Close()
	_, err = io.Copy(io.NewOffsetWriter(out, e.Offset), io.NewSectionReader(e, 0, e.Length))
	return err
}

// setsOwners reports whether this process can give files the owners that are on record.
func (t *Tree) setsOwners() bool { return os.Geteuid() == 0 && !t.Run.Journal.MapsOwners }

func (t *Tree) hasAttributes(now, want journal.State) bool {
	if !t.setsOwners() {
		now.UID, now.GID = want.UID, want.GID
	}
	return sameAttributes(now, want)
}

// setAttributes sets those that differ. A directory keeps its time.
func (t *Tree) setAttributes(i inode, want journal.State, modified int64) error {
	now, err := journal.Stat(i.fd, "")
	if err != nil {
		return err
	}
	if t.setsOwners() && (now.UID != want.UID || now.GID != want.GID) {
		if err := i.change(journal.Edit{}, func() error {
			return unix.Fchownat(i.fd, "", int(want.UID), int(want.GID), unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW)
		}); err != nil {
			return err
		}
		now.Mode &^= unix.S_ISUID | unix.S_ISGID
	} else if !t.setsOwners() && want.IsRegular() && now.ID != want.ID {
		want.Mode &^= unix.S_ISUID | unix.S_ISGID // it may have been another user's
	}
	if want.HasXattrs {
		if now.Mode, err = i.setXattrs(now, want.Xattrs); err != nil {
			return err
		}
	}
	if now.Mode != want.Mode && now.Kind() != unix.S_IFLNK {
		if err := i.chmod(want.Mode); err != nil {
			return err
		}
	}
	if want.IsDir() || now.Modified == modified {
		return nil
	}
	return i.change(journal.Edit{}, func() error {
		return unix.UtimesNanoAt(unix.AT_FDCWD, paths.OfFD(i.fd), []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(modified)}, 0)
	})
}

// setXattrs returns the file's mode afterwards, which is zero if that may have changed.
func (i inode) setXattrs(now journal.State, want journal.Xattrs) (mode uint32, err error) {
	if have, err := journal.ReadXattrs(i.fd); err == nil && have == want {
		return now.Mode, nil
	}
	if err := i.chmod(now.Mode | 0o600); err != nil {
		return 0, err
	}
	have, err := journal.ReadXattrs(i.fd)
	if err != nil {
		return 0, err
	}
	return 0, i.change(journal.Edit{Xattrs: true}, func() error {
		file, values := paths.OfFD(i.fd), want.Values()
		for name := range have.Values() {
			if _, wanted := values[name]; !wanted {
				if err := unix.Removexattr(file, name); err != nil {
					return err
				}
			}
		}
		for name, value := range values {
			// An ACL or a capability can take privileges or IDs that this process lacks.
			if err := unix.Setxattr(file, name, []byte(value), 0); err != nil && !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EINVAL) {
				return err
			}
		}
		return nil
	})
}

// modifiedAfter reports whether a directory's entries have changed since about a time.
func (t *Tree) modifiedAfter(dir string, since time.Time) bool {
	fd, err := t.open(dir)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	return unix.Fstat(fd, &st) != nil || time.Unix(st.Mtim.Unix()).After(since.Add(-time.Second))
}
