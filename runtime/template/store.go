// Package template keeps guests that have booted, so that a sandbox can start from a copy.
//
// A template is some files, such as a VM's memory, under a key. The package knows nothing
// of what is in them. Its users get copies in memory, and never a descriptor of the store's.
package template

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/log"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/atomicfile"
)

const (
	// maxTemplates is how many a store keeps. Those used longest ago make room.
	maxTemplates = 12
	lockRetry    = 20 * time.Millisecond

	templateSuffix = ".template"
)

// ErrStore marks a failure to read or write the store, and not one of making a template.
var ErrStore = errors.New("the template store cannot be used")

// Key names a template.
type Key string

// KeyOf returns a key that differs if any of the facts does.
func KeyOf(facts ...string) Key {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %q", formatVersion, facts))
	return Key(fmt.Sprintf("%x", sum[:12]))
}

// Store is a directory that any number of processes may use at once.
type Store string

func (s Store) path(key Key, suffix string) string {
	return filepath.Join(string(s), string(key)+suffix)
}

// Get opens a template. If the store lacks it, one caller's build makes it while the
// others wait. Get closes the parts that build returns.
func (s Store) Get(ctx context.Context, key Key, build func() ([]Part, error)) (*Template, error) {
	if err := s.prepare(); err != nil {
		return nil, storeError(err)
	}
	if t, err := s.open(key); err == nil {
		return t, nil
	}
	lock, err := s.lock(ctx, key)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	t, err := s.open(key)
	if err == nil {
		return t, nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		log.G(ctx).WithError(err).Warn("making the template again")
	}
	parts, err := build()
	if err != nil {
		return nil, err
	}
	defer CloseParts(parts)
	s.makeRoom()
	if err := s.save(key, parts); err != nil {
		return nil, storeError(err)
	}
	t, err = s.open(key)
	return t, storeError(err)
}

func storeError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrStore, err)
}

// prepare makes the directory. Whoever can write it decides what every guest runs.
func (s Store) prepare() error {
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return err
	}
	info, err := os.Stat(string(s))
	if err == nil && (int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() || info.Mode()&0o022 != 0) {
		return fmt.Errorf("another user can write %s", s)
	}
	return err
}

// lock returns a file whose closing lets the next process make that template.
func (s Store) lock(ctx context.Context, key Key) (*os.File, error) {
	// Keys share sixteen locks, so that none ever has to be removed.
	f, err := os.OpenFile(s.path(key[:1], ".lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, storeError(err)
	}
	// The maker may be slow, as under a tight limit on its CPU, and there must be time left to do without.
	var impatient <-chan time.Time
	if deadline, ok := ctx.Deadline(); ok {
		impatient = time.After(time.Until(deadline) / 3)
	}
	for {
		switch err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); {
		case err == nil:
			return f, nil
		case !errors.Is(err, unix.EWOULDBLOCK):
			return nil, storeError(errors.Join(err, f.Close()))
		}
		select {
		case <-ctx.Done():
			return nil, errors.Join(fmt.Errorf("wait for another sandbox to make the template: %w", context.Cause(ctx)), f.Close())
		case <-impatient:
			return nil, storeError(errors.Join(errors.New("another sandbox is slow to make the template"), f.Close()))
		case <-time.After(lockRetry):
		}
	}
}

// save needs the key's lock. It does not sync, since checksums tell what a crash has cut.
func (s Store) save(key Key, parts []Part) error {
	f, err := atomicfile.Create(s.path(key, templateSuffix), 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	f.SkipSync()
	if err := write(f.File, parts); err != nil {
		return err
	}
	_ = os.RemoveAll(s.path(key, offersSuffix)) // they are of no use, and no harm
	return f.Commit()
}

// makeRoom removes what no start has used since the host booted, and leaves room for one more.
func (s Store) makeRoom() {
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host) // fails only for a bad address
	booted := time.Now().Add(-time.Duration(host.Uptime) * time.Second)
	entries, _ := os.ReadDir(string(s)) // saving says what is wrong
	var kept []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasSuffix(entry.Name(), templateSuffix) {
			kept = append(kept, info)
		} else if atomicfile.IsDraft(entry.Name()) {
			atomicfile.RemoveIfAbandoned(filepath.Join(string(s), entry.Name()))
		}
	}
	slices.SortFunc(kept, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for i, info := range kept {
		if key := Key(strings.TrimSuffix(info.Name(), templateSuffix)); i >= maxTemplates-1 || info.ModTime().Before(booted) {
			_ = os.Remove(s.path(key, templateSuffix)) // another process may have been quicker
			_ = os.RemoveAll(s.path(key, offersSuffix))
		}
	}
}
