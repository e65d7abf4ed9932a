package boot

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// AwaitSandbox returns when the guest is a sandbox's own. Before that it may be saved as a
// template, and then returns in each copy. rehearse is for what a copy need not do again.
func AwaitSandbox(port io.ReadWriter, rehearse func() error) error {
	for cpus := uint32(0); ; {
		greeting, err := api.Receive[api.Greeting](port)
		if err != nil {
			return fmt.Errorf("read the host's greeting: %w", err)
		}
		if greeting.CPUs != cpus {
			if err := SetCPUs(int(greeting.CPUs)); err != nil {
				return err
			}
			cpus = greeting.CPUs
		}
		if !greeting.Template {
			return reseed(greeting.Seed)
		}
		var ready api.Readiness
		for i, bank := range greeting.Banks {
			ready.Reserved[i] = bank.End > bank.Start && isReserved(bank.Start, bank.End)
		}
		if err := rehearse(); err != nil {
			return fmt.Errorf("become a template: %w", err)
		}
		if err := tidy(); err != nil {
			return fmt.Errorf("become a template: %w", err)
		}
		if err := api.Send(port, ready); err != nil {
			return fmt.Errorf("become a template: %w", err)
		}
	}
}

// reseed comes before anything asks for a random number. The boot id is one of those:
// Linux draws it when it is first read.
func reseed(seed [32]byte) error {
	fd, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("open /dev/urandom", err)
	}
	defer unix.Close(fd)
	entropy := struct {
		bits, bytes int32
		data        [32]byte
	}{8 * int32(len(seed)), int32(len(seed)), seed}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&entropy))); errno != 0 {
		return os.NewSyscallError("add the seed", errno)
	}
	return os.NewSyscallError("reseed", unix.IoctlSetInt(fd, unix.RNDRESEEDCRNG, 0))
}

// reservedFlag is in /proc/kpageflags, for a page that the kernel took before it had an allocator.
const reservedFlag = 1 << 32

func isReserved(start, end uint64) bool {
	file, err := os.Open("/proc/kpageflags")
	if err != nil {
		return false
	}
	defer file.Close()
	page := uint64(os.Getpagesize())
	flags := make([]uint64, (end-start)/page)
	err = binary.Read(io.NewSectionReader(file, int64(start/page*8), int64(len(flags)*8)), binary.NativeEndian, flags)
	return err == nil && !slices.ContainsFunc(flags, func(f uint64) bool { return f&reservedFlag == 0 })
}

// scrubBytes is more than a boot has used and freed.
const scrubBytes = 40 << 20

// tidy zeroes the free pages that have been used, so that the host leaves them out.
// They are the first that the kernel hands out.
func tidy() error {
	debug.FreeOSMemory()
	var memory unix.Sysinfo_t
	_ = unix.Sysinfo(&memory) // fails only for a bad address
	pages, err := unix.Mmap(-1, 0, int(min(scrubBytes, memory.Freeram*uint64(memory.Unit)/2)), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	if err != nil {
		return os.NewSyscallError("mmap", err)
	}
	return unix.Munmap(pages)
}
