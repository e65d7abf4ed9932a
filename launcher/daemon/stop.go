package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

const stopTimeout = 30 * time.Second

// Stop stops the private containerd, if it runs, and waits for that. As with any
// containerd, running sandboxes go on, and the next one finds them.
func Stop(ctx context.Context) error {
	f, unlock, err := lockFiles(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	conn, err := dial(ctx, f.socket())
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED) {
		return nil
	}
	if err == nil {
		defer conn.Close()
		err = terminatePeer(ctx, conn.(*net.UnixConn))
	}
	if err != nil {
		return fmt.Errorf("stop the private containerd: %w", err)
	}
	return nil
}

// terminatePeer asks the kernel who listens, because a file of pids can be stale.
func terminatePeer(ctx context.Context, conn *net.UnixConn) error {
	socket, err := conn.File()
	if err != nil {
		return err
	}
	peer, err := unix.GetsockoptUcred(int(socket.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	// containerd's end waits for connections that have said nothing.
	if err := errors.Join(err, socket.Close(), conn.Close()); err != nil {
		return err
	}
	if peer.Pid == 0 {
		return errors.New("it runs in another PID namespace")
	}
	// The session's leader is the process that was started, and the last to end.
	leader, err := unix.Getsid(int(peer.Pid))
	if err != nil {
		return err
	}
	pidfd, err := unix.PidfdOpen(leader, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pidfd)
	if err := unix.Kill(int(peer.Pid), unix.SIGTERM); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, stopTimeout, fmt.Errorf("process %d still runs after %s", leader, stopTimeout))
	defer cancel()
	for {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0); n > 0 {
			return nil
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
}
