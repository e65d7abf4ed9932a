package login

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/launcher/jsonfile"
)

// lease is the kernel's write lease on a file (see F_SETLEASE in fcntl(2)). Any other open of the file waits until it
// ends, for at most 45 seconds by default. That is a lock on an agent which takes none, but reads the file before each refresh.
type lease struct{ file *os.File }

// leasePatience is how long another program may keep the file open, during which there is no lease to be had.
const leasePatience = time.Second

// takeLease returns nil if the file system has no leases, or the file stays in use.
func takeLease(ctx context.Context, path string) *lease {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	for start := time.Now(); ; {
		if _, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err == nil {
			return &lease{file}
		}
		if !errors.Is(err, unix.EAGAIN) || time.Since(start) > leasePatience || !pause(ctx, lockPoll) {
			file.Close()
			return nil
		}
	}
}

// hasWriter reports whether a program is waiting to write the file, or has replaced it.
func (l *lease) hasWriter() bool {
	kind, err := unix.FcntlInt(l.file.Fd(), unix.F_GETLEASE, 0)
	leased, _ := l.file.Stat()
	named, _ := os.Stat(l.file.Name()) // without both, they are not the same
	return err != nil || kind == unix.F_UNLCK || !os.SameFile(leased, named)
}

func (l *lease) release() { l.file.Close() }

// maxLeasedBytes is far above the size of an agent's file of logins.
const maxLeasedBytes = 1 << 20

func (l *lease) contents() ([]byte, error) {
	return io.ReadAll(io.NewSectionReader(l.file, 0, maxLeasedBytes))
}

// write changes the file in place, as the agents do, because those that are waiting will get this inode. One
// write replaces all of the old text, and room is reserved first, so neither a kill nor a full disk leaves half of each.
func (l *lease) write(o *jsonfile.Object) error {
	old, err := l.contents()
	if err != nil {
		return err
	}
	text, err := o.Bytes()
	if err != nil {
		return err
	}
	if err := unix.Fallocate(int(l.file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, int64(len(text))); err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return err
	}
	if _, err := l.file.WriteAt(append(text, bytes.Repeat([]byte(" "), max(len(old)-len(text), 0))...), 0); err != nil {
		return err
	}
	if err := l.file.Truncate(int64(len(text))); err != nil {
		return err
	}
	return l.file.Sync()
}
