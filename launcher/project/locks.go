package project

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// Place is a sandbox's directory of what lasts only while the host is up. Its locks end with their processes, however those end.
type Place string

// Place returns that of the sandbox with a name.
func (s Store) Place(name string) Place { return Place(filepath.Join(s.Runtime, "sandboxes", name)) }

// Path returns that of a file in it.
func (p Place) Path(name string) string { return filepath.Join(string(p), name) }

// ErrBusy is the error of a lock that another has.
var ErrBusy = errors.New("it is in use")

func (p Place) lock(name string, how int) (*os.File, error) {
	if err := os.MkdirAll(string(p), 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(p.Path(name), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(file.Fd()), how); errors.Is(err, unix.EWOULDBLOCK) {
		err = ErrBusy
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// TryChange returns a file that, until it is closed, keeps others from starting, changing, stopping or joining the sandbox.
func (p Place) TryChange() (*os.File, error) { return p.lock("change", unix.LOCK_EX|unix.LOCK_NB) }

// Change is TryChange, and waits. It calls waiting, if it has to, and then what that returns.
func (p Place) Change(ctx context.Context, waiting func() (end func())) (*os.File, error) {
	const pause, quiet = 20 * time.Millisecond, 50
	for try := 0; ; try++ {
		if file, err := p.TryChange(); !errors.Is(err, ErrBusy) {
			return file, err
		}
		if try == quiet {
			defer waiting()()
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

// Join returns a file that counts as a session until it is closed.
func (p Place) Join() (*os.File, error) { return p.lock("sessions", unix.LOCK_SH) }

// Hold returns a file that keeps a named condition true until it is closed. Any number can hold one.
func (p Place) Hold(condition string) (*os.File, error) { return p.lock(condition, unix.LOCK_SH) }

// IsHeld reports whether anyone holds a condition. Two calls at once can each take the other for a holder.
func (p Place) IsHeld(condition string) bool {
	file, err := p.lock(condition, unix.LOCK_EX|unix.LOCK_NB)
	file.Close()
	return errors.Is(err, ErrBusy)
}

// HasSessions stays true to its answer "no" for as long as the lock of Change is held.
func (p Place) HasSessions() bool {
	file, err := p.lock("sessions", unix.LOCK_EX|unix.LOCK_NB)
	file.Close()
	return err != nil
}
