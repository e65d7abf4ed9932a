package listeners

import (
	"errors"
	"os"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// bell rings when a TCP socket starts or stops listening, and when a UDP socket
// is bound. Linux has no notification for those, and polling would keep an idle
// guest awake. So three small BPF programs write to a ring buffer, whose
// contents mean nothing. A BPF library would add megabytes to every guest.
type bell struct {
	ring *os.File
	// consumer and producer are the ring's positions, in pages shared with the kernel.
	consumer, producer *atomic.Uint64
}

func newBell() (*bell, error) {
	page := os.Getpagesize()
	fd, err := bpf(unix.BPF_MAP_CREATE, &struct{ kind, keySize, valueSize, entries uint32 }{kind: unix.BPF_MAP_TYPE_RINGBUF, entries: uint32(page)})
	if err != nil {
		return nil, err
	}
	consumer, consumerErr := unix.Mmap(fd, 0, page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	producer, producerErr := unix.Mmap(fd, int64(page), page, unix.PROT_READ, unix.MAP_SHARED)
	if err := errors.Join(consumerErr, producerErr); err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, err
	}
	if err := attach(unix.BPF_PROG_TYPE_SOCK_OPS, unix.BPF_CGROUP_SOCK_OPS, onListenOrClose(fd)); err != nil {
		return nil, err
	}
	if err := attach(unix.BPF_PROG_TYPE_CGROUP_SOCK, unix.BPF_CGROUP_INET4_POST_BIND, onDatagramBind(fd)); err != nil {
		return nil, err
	}
	if err := attach(unix.BPF_PROG_TYPE_CGROUP_SOCK, unix.BPF_CGROUP_INET6_POST_BIND, onDatagramBind(fd)); err != nil {
		return nil, err
	}
	return &bell{
		ring:     os.NewFile(uintptr(fd), "ring"),
		consumer: (*atomic.Uint64)(unsafe.Pointer(&consumer[0])),
		producer: (*atomic.Uint64)(unsafe.Pointer(&producer[0])),
	}, nil
}

// wait reports whether the bell rang before the deadline, which may be zero.
func (b *bell) wait(deadline time.Time) (rang bool) {
	conn, err := b.ring.SyscallConn()
	if err != nil || b.ring.SetReadDeadline(deadline) != nil {
		return false
	}
	return conn.Read(func(uintptr) bool {
		produced := b.producer.Load()
		return b.consumer.Swap(produced) != produced
	}) == nil
}

// attach runs a program for every socket of the guest.
func attach(kind, point uint32, program []instruction) error {
	licence := []byte("Apache-2.0\x00")
	fd, err := bpf(unix.BPF_PROG_LOAD, &struct {
		kind, length     uint32
		program, licence unsafe.Pointer
		_                [44]byte
		point            uint32
	}{kind: kind, length: uint32(len(program)), program: unsafe.Pointer(&program[0]), licence: unsafe.Pointer(&licence[0]), point: point})
	if err != nil {
		return err
	}
	defer os.NewFile(uintptr(fd), "program").Close()
	root, err := os.Open("/sys/fs/cgroup")
	if err != nil {
		return err
	}
	defer root.Close()
	_, err = bpf(unix.BPF_PROG_ATTACH, &struct{ cgroup, program, point, flags uint32 }{uint32(root.Fd()), uint32(fd), point, unix.BPF_F_ALLOW_MULTI})
	return err
}

func bpf[Attributes any](command uintptr, attributes *Attributes) (int, error) {
	for {
		fd, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(attributes)), unsafe.Sizeof(*attributes))
		runtime.KeepAlive(attributes)
		if errno == 0 {
			return int(fd), nil
		}
		// The verifier gives up when a signal arrives, and Go sends itself many.
		if errno != unix.EAGAIN {
			return -1, os.NewSyscallError("bpf", errno)
		}
	}
}
