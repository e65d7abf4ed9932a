package vhostuser

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// eventFD is not an [os.File], because each signal would then wake Go's own poller too. Nil is none.
type eventFD struct{ fd int }

// adopt closes f, which may be nil.
func adopt(f *os.File) (*eventFD, error) {
	if f == nil {
		return nil, nil
	}
	defer f.Close()
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	return &eventFD{fd}, os.NewSyscallError("fcntl", unix.SetNonblock(fd, true))
}

func newEventFD() (*eventFD, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	return &eventFD{fd}, nil
}

var one = binary.NativeEndian.AppendUint64(nil, 1)

func (e *eventFD) signal() {
	if e != nil {
		_, _ = unix.Write(e.fd, one) // fails only when QEMU is gone
	}
}

func (e *eventFD) close() {
	if e != nil {
		_ = unix.Close(e.fd)
	}
}

// bell is what a queue's workers wait for. A kick wakes the one that has waited least, whose caches are warm.
type bell struct {
	epoll int
	// kick is not the bell's to close.
	kick, nudge, end *eventFD
}

func newBell(kick *eventFD) (*bell, error) {
	var (
		b        = bell{kick: kick}
		failures [3]error
	)
	b.epoll, failures[0] = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	b.nudge, failures[1] = newEventFD()
	b.end, failures[2] = newEventFD()
	err := errors.Join(failures[:]...)
	if err == nil {
		// Each write is an edge, so no counter need be read.
		err = errors.Join(b.watch(kick, unix.EPOLLET), b.watch(b.nudge, unix.EPOLLET), b.watch(b.end, 0)) // independent: three descriptors
	}
	if err != nil {
		b.close()
		return nil, fmt.Errorf("watch the kick descriptor: %w", err)
	}
	return &b, nil
}

func (b *bell) watch(e *eventFD, flags uint32) error {
	return unix.EpollCtl(b.epoll, unix.EPOLL_CTL_ADD, e.fd, &unix.EpollEvent{Events: unix.EPOLLIN | flags})
}

// wait may also return for no reason.
func (b *bell) wait() error {
	var event unix.EpollEvent
	const forever = ^uintptr(0)
	if _, _, errno := unix.Syscall6(unix.SYS_EPOLL_PWAIT, uintptr(b.epoll), uintptr(unsafe.Pointer(&event)), 1, forever, 0, 0); errno != 0 && errno != unix.EINTR {
		return os.NewSyscallError("epoll_pwait", errno)
	}
	return nil
}

// mute has kicks wake nobody. These calls cannot fail on a descriptor that is watched.
func (b *bell) mute() { _ = unix.EpollCtl(b.epoll, unix.EPOLL_CTL_MOD, b.kick.fd, &unix.EpollEvent{}) }

// unmute forgets the kicks since mute.
func (b *bell) unmute() {
	var counter [8]byte
	_, _ = unix.Read(b.kick.fd, counter[:])
	_ = unix.EpollCtl(b.epoll, unix.EPOLL_CTL_MOD, b.kick.fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET})
}

func (b *bell) wakeOne() { b.nudge.signal() }

// wakeAll also ends every later wait.
func (b *bell) wakeAll() { b.end.signal() }

func (b *bell) close() {
	_ = unix.Close(b.epoll)
	b.nudge.close()
	b.end.close()
}
