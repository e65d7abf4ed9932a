package exportfs

import (
	"cmp"
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/paths"
	"github.com/agentvm/agentvm/runtime/share/held"
)

func (fs *fileSystem) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return fs.withNode(in.NodeId, func(n *node, fd int) error {
		if err := fs.handles.checkRoom(); err != nil {
			return err
		}
		// The guest's kernel sees to the other flags.
		flags := int(in.Flags)
		access := flags & unix.O_ACCMODE
		if access != unix.O_RDONLY {
			fs.layout.RLock()
			defer fs.layout.RUnlock()
		}
		if err := n.admitOpen(fd, flags); err != nil {
			return err
		}
		if access != unix.O_RDONLY {
			if err := fs.unshare(n, fd, true); err != nil {
				return err
			}
		}
		fs.screening.RLock()
		defer fs.screening.RUnlock()
		judge, err := n.screen(fd)
		if err != nil {
			return err
		}
		st, err := statFD(fd)
		judge.resize(fd, &st)
		index := fs.resizeIndex(n, fd, &st)
		if err := cmp.Or(err, fs.checkOpen(n, &st, in.Pid)); err != nil {
			return err
		}
		if err := judge.admitRead(fd); err != nil {
			return err
		}
		file, err := openFile(n, fd, access)
		if err != nil {
			return err
		}
		if access == unix.O_RDONLY {
			out.OpenFlags |= fuse.FOPEN_NOFLUSH
		}
		h := &handle{writes: access != unix.O_RDONLY, screen: judge}
		if !h.writes {
			h.index = index
		}
		if err := fs.addHandle(n.id, file, h, out); err != nil {
			return err
		}
		if n.replaced.Load() {
			fs.dropHandle(out.Fh) // it has the old file
			return errReplaced
		}
		// What is masked in a file can change while the file does not.
		if fs.nodes.opened(n, &st) && !judge.rule.Format.IsMasked() && index == "" {
			out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
		}
		return nil
	})
}

// forExec is the flag with which the guest's kernel opens a program.
const forExec = 0x20

func (n *node) admitOpen(fd, flags int) error {
	switch {
	case n.kind != unix.S_IFREG:
		return unix.EPERM
	case flags&unix.O_ACCMODE != unix.O_RDONLY && n.export.ReadOnly:
		return unix.EROFS
	case flags&unix.O_ACCMODE != unix.O_RDONLY:
		return n.admitChange(fd, "write", true)
	case flags&forExec != 0:
		if err := n.checkExecute(fd); err != nil {
			return err
		}
	}
	return n.checkRead(fd)
}

// openFile opens a regular file. A device or FIFO would be the host's.
func openFile(n *node, fd, access int) (int, error) {
	if n.kind != unix.S_IFREG {
		return -1, unix.EPERM
	}
	if access != unix.O_RDONLY {
		if n.export.ReadOnly {
			return -1, unix.EROFS
		}
		if err := dropSetID(n, fd); err != nil {
			return -1, err
		}
	}
	return unix.Open(paths.OfFD(fd), access|unix.O_CLOEXEC, 0)
}

// dropSetID keeps a guest from putting its own code into a set-ID file. The
// host's kernel would leave the bits on, because the server has CAP_FSETID.
func dropSetID(n *node, fd int) error {
	if n.export.Setuid {
		return nil
	}
	st, err := statFD(fd)
	if err != nil || st.Mode&(unix.S_ISUID|unix.S_ISGID) == 0 {
		return err
	}
	return n.chmod(fd, n.export.permitted(uint32(st.Mode)))
}

func (fs *fileSystem) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	return fs.changeEntry(in.NodeId, name, func(s spot) error {
		err := fs.createFile(s, unix.O_CREAT|unix.O_EXCL, in, out)
		if errors.Is(err, unix.EEXIST) && in.Flags&unix.O_EXCL == 0 {
			// The host made it since the guest looked. The guest must look again, to
			// check its type and permissions.
			return unix.ESTALE
		}
		return err
	})
}

func (fs *fileSystem) Tmpfile(_ <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	return fs.change(in.NodeId, func(dir *node, fd int) error {
		// It is judged when it gets a name.
		return fs.createFile(spot{location: location{dir, "."}, dir: fd}, unix.O_TMPFILE|int(in.Flags)&unix.O_EXCL, in, out)
	})
}

func (fs *fileSystem) createFile(s spot, flags int, in *fuse.CreateIn, out *fuse.CreateOut) error {
	if err := fs.handles.checkRoom(); err != nil {
		return err
	}
	flags |= int(in.Flags)&unix.O_ACCMODE | unix.O_NOFOLLOW | unix.O_CLOEXEC
	mode := s.parent.export.permitted(in.Mode &^ unix.S_IFMT)
	var file int
	err := fs.create(&s, &in.InHeader, unix.S_IFREG, entryCost, func(dir int, name string) (err error) {
		file, err = unix.Openat(dir, name, flags, mode)
		return err
	})
	if err != nil {
		return err
	}
	// The name may lead elsewhere by now.
	err = fs.enter(s, in.Pid, &out.EntryOut, func() (int, unix.Statx_t, error) { return openPath(unix.AT_FDCWD, paths.OfFD(file), 0) })
	if err != nil {
		closeFD(file)
		return err
	}
	if s.name == "." {
		s.parent.export.quota.add(-entryCost)
		if st, err := statFD(file); err == nil {
			fs.nodes.creditWhenGone(s.parent.export, nil, &st)
		}
	}
	var judge screen
	if s.state != held.Written {
		judge = s.screen()
	}
	return fs.addHandle(out.NodeId, file, &handle{writes: true, screen: judge}, &out.OpenOut)
}

// Flush reports the errors that a file system such as NFS keeps until close.
func (fs *fileSystem) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	return fs.withHandle(in.Fh, func(fd int) error {
		duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		return unix.Close(duplicate)
	})
}

func (fs *fileSystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) { fs.releaseHandle(in.Fh) }
