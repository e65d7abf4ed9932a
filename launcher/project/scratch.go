package project

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"
)

// Scratch is a temporary directory on the file system of the homes and checkouts, so that either can be
// renamed into it or out of it. Its process holds a lock on it. One that has lost its process is removed with the next.
type Scratch struct {
	Dir  string
	lock *os.File
}

func (s Store) scratchDir() string { return filepath.Join(s.Data, "tmp") }

// Scratch returns a new one.
func (s Store) Scratch() (*Scratch, error) {
	s.SweepScratch()
	if err := os.MkdirAll(s.scratchDir(), 0o700); err != nil {
		return nil, err
	}
	// This keeps a sweep from finding the directory before it is locked.
	all, err := lockDir(s.scratchDir(), unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer all.Close()
	dir, err := os.MkdirTemp(s.scratchDir(), "")
	if err != nil {
		return nil, err
	}
	lock, err := lockDir(dir, unix.LOCK_EX)
	return &Scratch{dir, lock}, err
}

func lockDir(dir string, how int) (*os.File, error) {
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), how); err != nil {
		file.Close()
		return nil, &fs.PathError{Op: "lock", Path: dir, Err: err}
	}
	return file, nil
}

// Close removes the directory. What it cannot remove is left to a later sweep.
func (s *Scratch) Close() {
	defer s.lock.Close()
	if err := RemoveTree(s.Dir); err != nil {
		logrus.WithError(err).Info("remove a temporary directory")
	}
}

// SweepScratch removes those that killed processes have left.
func (s Store) SweepScratch() {
	all, err := lockDir(s.scratchDir(), unix.LOCK_EX)
	if err != nil {
		return
	}
	names, _ := all.Readdirnames(0) // the rest are for another time
	var abandoned []Scratch
	for _, name := range names {
		dir := filepath.Join(s.scratchDir(), name)
		if lock, err := lockDir(dir, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			abandoned = append(abandoned, Scratch{dir, lock})
		}
	}
	all.Close()
	for _, scratch := range abandoned {
		scratch.Close()
	}
}

// Discard removes a home or a checkout. It leaves its place in one step, so that a kill leaves no part of it to be used again.
func (s Store) Discard(dir string) error {
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	scratch, err := s.Scratch()
	if err == nil {
		defer scratch.Close()
		aside := filepath.Join(scratch.Dir, "discarded")
		if err = MoveDir(dir, aside); err == nil {
			return RemoveTree(aside)
		}
	}
	// On a full disk, or from another file system, it gets another name where it is.
	aside := dir + ".discarded"
	if err := RemoveTree(aside); err != nil {
		return err
	}
	if err := os.Rename(dir, aside); err != nil {
		return err
	}
	return RemoveTree(aside)
}

// MoveDir also moves a directory that a sandbox has made read-only, whose ".." must change.
func MoveDir(from, to string) error {
	if info, err := os.Lstat(from); err == nil && info.IsDir() {
		_ = os.Chmod(from, info.Mode().Perm()|0o700) // renaming says what is in the way
	}
	return os.Rename(from, to)
}
