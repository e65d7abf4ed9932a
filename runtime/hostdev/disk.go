package hostdev

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Disk is a block device that is held for a guest.
type Disk struct {
	// Claim keeps the host from mounting a writable one, until it is closed.
	Claim      *os.File
	SectorSize int
	ReadOnly   bool
}

// OpenDisk claims a block device. It is read-only if that is asked for, or if the host has it so.
func (d Device) OpenDisk(readOnly bool) (Disk, error) {
	flags := os.O_RDONLY
	if !readOnly {
		// Two kernels that write one file system destroy it.
		flags |= unix.O_EXCL
	}
	file, err := os.OpenFile(d.Path, flags, 0)
	if errors.Is(err, unix.EBUSY) {
		return Disk{}, errors.New("the host has it mounted, or another sandbox writes it; it can be passed read-only")
	}
	if err != nil {
		return Disk{}, err
	}
	var st unix.Stat_t
	statErr := unix.Fstat(int(file.Fd()), &st)
	if n, _ := NumberOf(&st); statErr == nil && n != d.Number {
		statErr = errors.New("its node has been replaced")
	}
	sectorSize, sizeErr := unix.IoctlGetUint32(int(file.Fd()), unix.BLKSSZGET)
	locked, lockedErr := unix.IoctlGetUint32(int(file.Fd()), unix.BLKROGET)
	if err := errors.Join(statErr, sizeErr, lockedErr); err != nil {
		file.Close()
		return Disk{}, err
	}
	return Disk{Claim: file, SectorSize: int(sectorSize), ReadOnly: readOnly || locked != 0}, nil
}
