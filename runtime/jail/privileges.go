package jail

import (
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Secure bits, from capabilities(7), each with the bit that locks it.
const (
	noRoot        = 0b0011 // uid 0 gains nothing by exec
	noSetuidFixup = 0b1100 // changing uid leaves capabilities alone
)

// dropPrivileges acts on every thread, which needs a binary built without cgo.
func (c Confinement) dropPrivileges() (err error) {
	who := identity{user: c.User}
	if inUserNamespace {
		if who, err = c.leastIdentity(); err != nil {
			return err
		}
	}
	if err := prctl(unix.PR_SET_SECUREBITS, noRoot|noSetuidFixup); err != nil {
		return err
	}
	if err := who.assume(); err != nil {
		return fmt.Errorf("become user %d: %w", who.user, err)
	}
	// The other helpers' filters refuse keyctl.
	if inUserNamespace && len(c.Exec) > 0 {
		if err := leaveKeyring(); err != nil {
			return err
		}
	}
	if err := setCapabilities(c.Capabilities); err != nil {
		return err
	}
	// With this set, exec can regain nothing, whatever the bounding set holds.
	if err := prctl(unix.PR_SET_NO_NEW_PRIVS, 1); err != nil {
		return err
	}
	// A core file would hold a guest's memory.
	if err := unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}); err != nil {
		return err
	}
	// Changing user cleared it.
	return prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL))
}

func (i identity) assume() (err error) {
	if !i.keepGroups {
		err = syscall.Setgroups(nil)
	}
	if err != nil {
		return err
	}
	if err := syscall.Setresgid(i.user, i.user, i.user); err != nil {
		return err
	}
	return syscall.Setresuid(i.user, i.user, i.user)
}

func setCapabilities(keep []uintptr) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	for _, capability := range keep {
		set := &sets[capability/32]
		set.Permitted |= 1 << (capability % 32)
		set.Effective = set.Permitted
	}
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets)), 0)
	if errno != 0 {
		return os.NewSyscallError("capset", errno)
	}
	return nil
}

func prctl(option, argument uintptr) error {
	if _, _, errno := syscall.AllThreadsSyscall6(unix.SYS_PRCTL, option, argument, 0, 0, 0, 0); errno != 0 {
		return fmt.Errorf("prctl %d: %w", option, errno)
	}
	return nil
}
