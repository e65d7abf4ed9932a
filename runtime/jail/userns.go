package jail

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// nobody is what the kernel shows for an id that a user namespace lacks.
const nobody = 65534

// mappedUser picks from the upper half of a user namespace's ids, which images seldom use.
// There are fewer of them than pids, so two sandboxes can get the same.
func mappedUser() int {
	half := max(1, min(mappedIDs("/proc/self/uid_map"), mappedIDs("/proc/self/gid_map"), nobody)/2)
	return half + os.Getpid()%half
}

// mappedIDs returns how many ids a map has from 0 up, without a gap.
func mappedIDs(file string) (ids int) {
	text, _ := os.ReadFile(file) // with none, becoming the user fails
	for line := range strings.Lines(string(text)) {
		var inside, outside, count int
		if _, err := fmt.Sscan(line, &inside, &outside, &count); err == nil && inside == ids {
			ids += count
		}
	}
	return ids
}

// bindDevice shows the host's own node, because a user namespace cannot make one.
func bindDevice(path string) error {
	fd, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	node := os.NewFile(uintptr(fd), path)
	defer node.Close()
	// The device can still be written, and its mode cannot.
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID}); err != nil {
		return os.NewSyscallError("mount_setattr", err)
	}
	return attach(node, path)
}

// identity is who a helper becomes.
type identity struct {
	user       int
	keepGroups bool
}

// leastIdentity returns the one with the fewest rights that can open the bound devices,
// which have the host's owners. User 0 is the namespace's owner, whom an ACL may name.
// The calling thread must be locked.
func (c Confinement) leastIdentity() (identity, error) {
	// Groups that the namespace lacks cannot be taken again, so the mode has to tell.
	if !slices.ContainsFunc(c.Devices, isRestricted) {
		return identity{user: c.User}, nil
	}
	if c.openDevicesAs(c.User) == nil {
		return identity{user: c.User, keepGroups: true}, nil
	}
	return identity{keepGroups: true}, c.openDevicesAs(0)
}

func isRestricted(device string) bool {
	info, err := os.Stat(device)
	return err != nil || info.Mode()&0o006 != 0o006
}

func (c Confinement) openDevicesAs(user int) error {
	become := func(id int) { _, _ = unix.Setfsgid(id), unix.Setfsuid(id) } // they report no failure
	become(user)
	defer become(0)
	for _, path := range c.Devices {
		if err := unix.Faccessat2(unix.AT_FDCWD, path, unix.R_OK|unix.W_OK, unix.AT_EACCESS); err != nil {
			return fmt.Errorf("%s: %w; join the group that owns it, and start containerd again", path, err)
		}
	}
	return nil
}

// leaveKeyring gives the calling thread an empty session keyring in place of that of the user's login.
func leaveKeyring() error {
	// A kernel or a filter that refuses this call refuses those that read keys too.
	if _, err := unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0); err != nil && !errors.Is(err, unix.ENOSYS) && !errors.Is(err, unix.EPERM) {
		return os.NewSyscallError("keyctl", err)
	}
	return nil
}
