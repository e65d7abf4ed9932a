package assist

import (
	"fmt"
	"path"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// replay makes the system call that raises an event. It goes through the agent's
// own mount, which is writable and has the same inodes as every container's.
func replay(e *api.FileEvent) error {
	dir, name, err := openParent(e.Path)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	now, omit := unix.Timespec{Nsec: unix.UTIME_NOW}, unix.Timespec{Nsec: unix.UTIME_OMIT}
	switch e.Change {
	case api.FileCreated:
		if e.IsDir {
			return unix.Mkdirat(dir, name, 0)
		}
		return unix.Mknodat(dir, name, unix.S_IFREG, 0)
	case api.FileRemoved:
		if e.IsDir {
			return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
		}
		return unix.Unlinkat(dir, name, 0)
	case api.FileMoved:
		newDir, newName, err := openParent(e.To)
		if err != nil {
			return err
		}
		defer unix.Close(newDir)
		return unix.Renameat(dir, name, newDir, newName)
	case api.FileModified:
		// The kernel reports one time as a modification, and both as new attributes.
		return unix.UtimesNanoAt(dir, name, []unix.Timespec{omit, now}, unix.AT_SYMLINK_NOFOLLOW)
	case api.FileTouched:
		return unix.UtimesNanoAt(dir, name, []unix.Timespec{now, now}, unix.AT_SYMLINK_NOFOLLOW)
	case api.FileClosed:
		return openAndClose(dir, name)
	}
	return fmt.Errorf("unknown change %d", e.Change)
}

func openParent(file []byte) (dir int, name string, err error) {
	parent, name := path.Split(api.ShareDir + "/" + string(file))
	dir, err = unix.Openat2(unix.AT_FDCWD, parent, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	return dir, name, err
}

// openAndClose leaves a FIFO or a device alone, which the guest's kernel would open itself.
func openAndClose(dir int, name string) error {
	file, err := unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(file)
	var st unix.Stat_t
	if err := unix.Fstat(file, &st); err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		return err
	}
	fd, err := unix.Open(fmt.Sprint("/proc/self/fd/", file), unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}
