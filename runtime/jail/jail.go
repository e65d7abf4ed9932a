// Package jail runs the processes that face a guest with only the descriptors
// and rights they need.
//
// A helper is the running binary started again under another name, in new
// mount, PID, IPC and UTS namespaces. Before it takes any request it moves to
// an empty root, drops its user and capabilities, and loads a seccomp filter.
// It dies with its parent, and everything it started dies with it.
package jail

import (
	"os"

	"github.com/moby/sys/userns"
)

// Confinement is what a helper keeps. The zero value keeps user 0 without
// capabilities, in an empty root.
type Confinement struct {
	// User is the helper's uid and gid.
	User int
	// Capabilities stay effective, also across setfsuid.
	Capabilities []uintptr

	// Root is a host directory that becomes the root in place of an empty one.
	Root string
	// Binds are shown read-only in the empty root.
	Binds []Bind
	// Devices are host device nodes that User can open, at the same paths. In a user
	// namespace the helper keeps its groups, or failing that user 0, if they take that.
	Devices []string
	// LateDevices lets the parent add more, through [Process.OpenDev].
	LateDevices bool
	// OwnDescriptors mounts /proc/self/fd, and nothing else of /proc.
	OwnDescriptors bool

	// SmallPages turns transparent huge pages off.
	SmallPages bool

	// Syscalls are allowed besides those that the Go runtime needs.
	Syscalls []string
	// InternetSockets allows IPv4 and IPv6 sockets to be made.
	InternetSockets bool
	// Exec replaces the helper with this program, which must load a seccomp
	// filter of its own.
	Exec []string
}

// Bind shows the host's Source at Target.
type Bind struct{ Source, Target string }

// Network is the network namespace of a helper. The zero value is a new one.
type Network struct {
	// Namespace is joined if it is set.
	Namespace *os.File
}

// firstUser starts a range of ids that neither distributions nor systemd's
// container managers hand out.
const firstUser = 0x7000_0000

// OwnUser returns a uid that belongs to this process's helpers alone, so no
// other process on the host can trace or signal them.
// In a user namespace it is one of the few that are mapped.
func OwnUser() int {
	if inUserNamespace {
		return mappedUser()
	}
	return firstUser + os.Getpid()
}

// inUserNamespace is read at the start, while a helper still has /proc.
var inUserNamespace = userns.RunningInUserNS()
