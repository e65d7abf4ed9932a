package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// RuntimeDir returns a directory for sockets and FIFOs that only this user can enter.
// It has the same path for the private containerd.
func RuntimeDir() (string, error) {
	dir, err := runtimePath()
	if err != nil {
		return "", err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	// Somebody else may have been quicker.
	return dir, checkPrivate(dir)
}

// runtimePath is [RuntimeDir], which it does not make.
func runtimePath() (string, error) {
	// Not TMPDIR, which differs between a user's shells.
	dir := "/tmp/agentvm-" + strconv.Itoa(os.Geteuid())
	if base := os.Getenv("XDG_RUNTIME_DIR"); os.Geteuid() == 0 {
		dir = "/run/agentvm"
	} else if info, err := os.Stat(base); err == nil && filepath.IsAbs(base) && isOwn(info) { // su passes on another user's
		dir = filepath.Join(base, "agentvm")
	}
	if err := checkPrivate(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	return dir, nil
}

func isOwn(info fs.FileInfo) bool { return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() }

func checkPrivate(dir string) error {
	info, err := os.Lstat(dir)
	if err == nil && (!info.IsDir() || !isOwn(info) || info.Mode().Perm() != 0o700) {
		return fmt.Errorf("%s must be a directory of this user's with mode 0700; remove it, or set XDG_RUNTIME_DIR", dir)
	}
	return err
}

// files is the [RuntimeDir], in which the private containerd has these.
type files string

func (f files) path(name string) string { return filepath.Join(string(f), name) }
func (f files) socket() string          { return f.path("containerd.sock") }
func (f files) config() string          { return f.path("containerd.toml") }
func (f files) log() string             { return f.path("containerd.log") }

// lockFiles waits until no other process starts or stops the private containerd.
func lockFiles(ctx context.Context) (f files, unlock func(), err error) {
	dir, err := RuntimeDir()
	if err != nil {
		return "", nil, err
	}
	f = files(dir)
	lock, err := os.OpenFile(f.path("containerd.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return "", nil, err
	}
	for err == nil {
		if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			return f, func() { lock.Close() }, nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = pause(ctx)
		}
	}
	lock.Close()
	return "", nil, fmt.Errorf("lock %s: %w", lock.Name(), err)
}
