package login

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"
)

// lockPoll is how often a lock that another program holds is tried again.
const lockPoll = 50 * time.Millisecond

// pause returns false if the context ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// dirLock is a lock of npm's proper-lockfile, which Claude Code uses. It is a directory whose
// holder keeps its modification time fresh. Anyone may remove one that is older than stale.
type dirLock struct {
	path  string
	stale time.Duration
}

// heartbeat is shorter than Claude Code's own, after which it may take a holder for dead.
const heartbeat = 2 * time.Second

func (l dirLock) acquire(ctx context.Context) (release func(), err error) {
	for err = os.Mkdir(l.path, 0o700); errors.Is(err, fs.ErrExist); err = os.Mkdir(l.path, 0o700) {
		// A time in the future is from before the clock was set back.
		if info, err := os.Lstat(l.path); err == nil && time.Since(info.ModTime()).Abs() > l.stale && os.Remove(l.path) == nil {
			continue
		}
		if !pause(ctx, lockPoll) {
			return nil, fmt.Errorf("wait for the agent on the host, which holds %s: %w", l.path, ctx.Err())
		}
	}
	if errors.Is(err, fs.ErrPermission) {
		return func() {}, nil // the agent cannot take it either
	} else if err != nil {
		return nil, err
	}
	held, stop := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for pause(held, heartbeat) {
			_ = os.Chtimes(l.path, time.Now(), time.Now()) // a refresh ends long before the lock is stale
		}
	}()
	return func() {
		stop()
		<-stopped
		_ = os.Remove(l.path) // it then goes stale
	}, nil
}
