package holder

import (
	"debug/elf"
	"encoding/binary"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/memfile"
)

// waiterSyscalls are what becoming the waiter takes, and being it.
var waiterSyscalls = []string{"memfd_create", "execveat", "rt_sigtimedwait"}

// becomeWaiter replaces this process, which has 3 MiB of Go's, with a program of one page.
// That waits for a signal that would have ended this one.
func becomeWaiter() error {
	const (
		base        = 0x40_0000
		headerBytes = unsafe.Sizeof(elf.Header64{})
		codeAt      = uint64(headerBytes + unsafe.Sizeof(elf.Prog64{}))
		size        = codeAt + uint64(len(waiterCode))
	)
	program, err := memfile.New(string(role))
	if err != nil {
		return err
	}
	defer program.Close()
	if err := binary.Write(program, binary.NativeEndian, struct {
		elf.Header64
		elf.Prog64
	}{
		elf.Header64{
			Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Type:  uint16(elf.ET_EXEC), Machine: uint16(waiterMachine), Version: uint32(elf.EV_CURRENT), Entry: base + codeAt,
			Ehsize: uint16(headerBytes), Phoff: uint64(headerBytes), Phentsize: uint16(unsafe.Sizeof(elf.Prog64{})), Phnum: 1,
		},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: base, Filesz: size, Memsz: size},
	}); err != nil {
		return err
	}
	if err := binary.Write(program, binary.NativeEndian, waiterCode); err != nil {
		return err
	}
	name, _ := unix.BytePtrFromString(string(role)) // it has no NUL
	argv, noPath := [2]*byte{name}, new(byte)
	_, _, errno := unix.RawSyscall6(unix.SYS_EXECVEAT, program.Fd(), uintptr(unsafe.Pointer(noPath)), uintptr(unsafe.Pointer(&argv)), 0, unix.AT_EMPTY_PATH, 0)
	return os.NewSyscallError("execveat", errno)
}
