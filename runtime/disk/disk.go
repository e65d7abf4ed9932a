// Package disk makes the ext4 images on which containers inside a sandbox are
// stored. Overlayfs cannot keep its upper layer on virtio-fs.
//
// The host formats an image once, before any guest has it, and never reads it again.
package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/paths"
)

// ImageName is the image's name in its directory.
const ImageName = "agentvm-disk.ext4"

// Destinations are where container engines keep their storage.
var Destinations = []string{"/var/lib/docker", "/var/lib/containerd", "/var/lib/containers", "/var/lib/buildkit"}

// FindMkfs returns the program that formats an image.
func FindMkfs() (string, error) {
	for _, name := range []string{"mkfs.ext4", "/usr/sbin/mkfs.ext4", "/sbin/mkfs.ext4"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("mkfs.ext4 is missing, and privileged containers need it for their storage; install it (Debian: e2fsprogs)")
}

// Suits reports whether a directory has an image, or nothing that one would hide.
func Suits(dir *os.File) bool {
	fd, err := unix.Openat(int(dir.Fd()), ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	listing := os.NewFile(uintptr(fd), dir.Name())
	defer listing.Close()
	names, _ := listing.Readdirnames(2)
	return len(names) == 0 || len(names) == 1 && names[0] == "lost+found" ||
		unix.Fstatat(fd, ImageName, &unix.Stat_t{}, unix.AT_SYMLINK_NOFOLLOW) == nil
}

// Open returns the image in dir, which it makes if there is none. The file holds
// a lock, because two guests that mounted one image would destroy it.
func Open(ctx context.Context, dir *os.File, size policy.Size) (*os.File, error) {
	image, err := openRegular(dir)
	if errors.Is(err, fs.ErrNotExist) {
		if err = create(ctx, dir, size); err == nil {
			image, err = openRegular(dir)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s in %s: %w", ImageName, dir.Name(), err)
	}
	if err := unix.Flock(int(image.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		image.Close()
		return nil, fmt.Errorf("%s in %s is in use by another container: %w", ImageName, dir.Name(), err)
	}
	return image, nil
}

// openRegular looks before it opens, since a guest may have left anything under the name.
func openRegular(dir *os.File) (*os.File, error) {
	fd, err := unix.Openat(int(dir.Fd()), ImageName, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	found := os.NewFile(uintptr(fd), ImageName)
	defer found.Close()
	if info, err := found.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	return os.Open(paths.OfFD(fd))
}

// create gives the image its name only when it is whole.
func create(ctx context.Context, dir *os.File, size policy.Size) error {
	mkfs, err := FindMkfs()
	if err != nil {
		return err
	}
	fd, err := unix.Openat(int(dir.Fd()), ".", unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return os.NewSyscallError("make a temporary file", err)
	}
	image := os.NewFile(uintptr(fd), ImageName)
	defer image.Close()
	if err := image.Truncate(int64(size)); err != nil {
		return err
	}
	// The file is sparse, and these options leave it so.
	cmd := exec.CommandContext(ctx, mkfs, "-q", "-F", "-b", "4096", "-m", "0", "-O", "sparse_super2,^resize_inode",
		"-E", "lazy_itable_init=1,lazy_journal_init=1", "/proc/self/fd/3")
	cmd.ExtraFiles = []*os.File{image}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", mkfs, err, output)
	}
	err = unix.Linkat(unix.AT_FDCWD, paths.OfFD(fd), int(dir.Fd()), ImageName, unix.AT_SYMLINK_FOLLOW)
	if errors.Is(err, fs.ErrExist) {
		return nil // another container made it, and the lock decides
	}
	return err
}
