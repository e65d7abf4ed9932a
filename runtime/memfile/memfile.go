// Package memfile makes files that live in memory and have no name.
package memfile

import (
	"os"

	"golang.org/x/sys/unix"
)

// New returns an empty file. /proc shows the label in place of a path.
func New(label string) (*os.File, error) {
	fd, err := unix.MemfdCreate(label, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), label), nil
}

// Sized returns a file of zeros, which takes no memory until it is written. Nobody can
// change its size, and so make another's mapping of it fatal.
func Sized(label string, size int64) (*os.File, error) {
	f, err := New(label)
	if err != nil {
		return nil, err
	}
	if err := f.Truncate(size); err != nil {
		f.Close()
		return nil, err
	}
	if err := seal(f, unix.F_SEAL_GROW|unix.F_SEAL_SHRINK); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Freeze makes a [Sized] file unchangeable for good, through any descriptor. It can
// still be opened for writing, and mapped copy-on-write.
func Freeze(f *os.File) error { return seal(f, unix.F_SEAL_WRITE|unix.F_SEAL_SEAL) }

func seal(f *os.File, seals int) error {
	_, err := unix.FcntlInt(f.Fd(), unix.F_ADD_SEALS, seals)
	return os.NewSyscallError("seal", err)
}
