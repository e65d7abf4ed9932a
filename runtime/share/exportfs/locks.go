package exportfs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// SetLk takes the host's flock. Each file that the guest opens is one open file on
// the host, so the lock is shared and released just as the guest's would be.
func (fs *fileSystem) SetLk(_ <-chan struct{}, in *fuse.LkIn) fuse.Status {
	how, ok := map[uint32]int{unix.F_RDLCK: unix.LOCK_SH, unix.F_WRLCK: unix.LOCK_EX, unix.F_UNLCK: unix.LOCK_UN}[in.Lk.Typ]
	if !ok || in.LkFlags&fuse.LK_FLOCK == 0 {
		return fuse.EINVAL
	}
	h := fs.handles.get(in.Fh)
	if h == nil {
		return fuse.EBADF
	}
	return fuse.ToStatus(h.use(func(fd int) error {
		err := unix.Flock(fd, how|unix.LOCK_NB)
		if err != nil {
			how = 0 // Linux drops the old lock before it tries for the new one
		}
		h.flock.Store(int32(how))
		return err
	}))
}

// SetLkw does not wait either. Package lockwait asks again.
func (fs *fileSystem) SetLkw(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return fs.SetLk(cancel, in)
}
