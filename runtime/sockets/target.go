package sockets

import (
	"context"
	"errors"
	"net"
	"os"
	"time"
	"unsafe"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/netns"
	"github.com/agentvm/agentvm/runtime/paths"
)

// Target is a host's socket, and who connects to it.
type Target struct {
	// Socket is an O_PATH descriptor, so whatever takes its path later is not reached.
	Socket *os.File
	user   specs.User
}

// NewTarget connects as the container's user, because servers trust a peer by its ids, and
// the shim's are root's. For a container of root's it takes the socket's owner, which gives
// no more, and is whom a desktop's servers expect.
func NewTarget(socket *os.File, owner *unix.Stat_t, user specs.User) Target {
	if user.UID == 0 {
		user = specs.User{UID: owner.Uid, GID: owner.Gid}
	}
	return Target{Socket: socket, user: user}
}

// backlogPause is the wait before a server whose backlog is full is tried again.
const backlogPause = 50 * time.Millisecond

func (t Target) dial(ctx context.Context) (api.HalfCloser, error) {
	for {
		conn, err := t.connect(ctx)
		if err == nil {
			ids := &unix.Ucred{Pid: int32(os.Getpid()), Uid: t.user.UID, Gid: t.user.GID}
			return peer{HalfCloser: conn, conn: conn, credentials: unix.UnixCredentials(ids)}, nil
		}
		if !errors.Is(err, unix.EAGAIN) {
			return nil, err
		}
		time.Sleep(backlogPause)
	}
}

func (t Target) connect(ctx context.Context) (conn *net.UnixConn, err error) {
	raw, err := t.Socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	// Control keeps the descriptor's number from becoming another file's meanwhile.
	closedErr := raw.Control(func(fd uintptr) {
		err = netns.Do(nil, func() error {
			if err := become(t.user); err != nil {
				return err
			}
			c, err := new(net.Dialer).DialContext(ctx, "unix", paths.OfFD(fd))
			conn, _ = c.(*net.UnixConn)
			return err
		})
	})
	return conn, errors.Join(closedErr, err)
}

// become changes the effective ids of the calling thread alone, which must then end.
func become(user specs.User) error {
	const unchanged = ^uintptr(0)
	groups := user.AdditionalGids
	_, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(groups)), uintptr(unsafe.Pointer(unsafe.SliceData(groups))), 0)
	if errno == 0 {
		_, _, errno = unix.RawSyscall(unix.SYS_SETRESGID, unchanged, uintptr(user.GID), unchanged)
	}
	if errno == 0 {
		_, _, errno = unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(user.UID), unchanged)
	}
	// To the kernel the highest id means no change.
	if errno == 0 && (unix.Geteuid() != int(user.UID) || unix.Getegid() != int(user.GID)) {
		errno = unix.EINVAL
	}
	if errno != 0 {
		return os.NewSyscallError("take the container's ids", errno)
	}
	return nil
}

// peer sends the user's ids with each write. The kernel would otherwise add the
// shim's, for a server that asks, as PulseAudio does.
type peer struct {
	api.HalfCloser
	conn        *net.UnixConn
	credentials []byte
}

func (p peer) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		var n int
		n, _, err = p.conn.WriteMsgUnix(data[written:], p.credentials, nil)
		written += max(n, 0)
	}
	return written, err
}
