// Package api is the contract between the shim and the guest agent.
//
// One virtio-serial port carries a yamux session. The host opens every stream:
// first one for ttrpc, then one for each of a process's standard streams. Over
// ttrpc the agent serves [SandboxService] and part of containerd's task API.
//
// A shim only ever meets the agent that was built with it, so nothing here is versioned.
package api

import (
	"io"
	"net/netip"
	"time"

	"github.com/hashicorp/yamux"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// The guest's devices.
const (
	ControlPort = "agentvm.control"
	ShareTag    = "agentvm"
	GuestMAC    = "02:00:00:00:00:02"
	// MTU is as large as Ethernet emulation allows. The gateway ends every flow,
	// so the pod's own MTU does not concern the guest.
	MTU = 65520
)

// ShareDir is where the guest mounts the file server's root.
const ShareDir = "/run/share"

// Addresses from a range that is never routed (RFC 7335).
var (
	// Resolver reaches the gateway's DNS without naming any real server.
	Resolver = netip.MustParseAddr("192.0.0.6")
	// Placeholder4 and Placeholder6 are the guest's when it cannot have the pod's.
	Placeholder4 = netip.MustParsePrefix("192.0.0.5/32")
	Placeholder6 = netip.MustParsePrefix("fd61:6765:6e74::5/128")
)

// Sandbox is what the guest needs before its first container.
type Sandbox struct {
	// LoopbackResolvers are name servers on the pod's loopback. The agent
	// listens at the same addresses, and relays to [Resolver].
	LoopbackResolvers []netip.Addr
	Addressing
	// Filter is nil if nothing is refused.
	Filter *Filter
}

// Addressing is the guest's place in the network.
type Addressing struct {
	// Addresses are the guest's. Without any it has only loopback.
	Addresses []netip.Prefix
	Routers   []netip.Addr
}

// Container travels in the Options of a task's Create request.
type Container struct {
	// Spec has paths under [ShareDir] as its root and bind sources.
	Spec  *specs.Spec
	Stdio Stdio
	// Join names the containers whose namespaces this one shares.
	Join map[specs.LinuxNamespaceType]string
	// SharedMemory, if set, makes the mount at [SharedMemoryPath] the pod's tmpfs of that size.
	SharedMemory int64
	Disks        []Disk
	Devices      []Device
}

// SharedMemoryPath is where a pod's containers share a tmpfs.
const SharedMemoryPath = "/dev/shm"

// Disk is an ext4 image, with a directory in it for each destination.
type Disk struct {
	// Image is a path under [ShareDir].
	Image        string
	Destinations []string
}

// Exec travels in the Spec of a task's Exec request.
type Exec struct {
	Process *specs.Process
	Stdio   Stdio
}

// Stdio holds the ids of a process's yamux streams. Zero means none. A process
// with a terminal has no Stderr.
type Stdio struct{ Stdin, Stdout, Stderr uint32 }

// SessionConfig is the yamux configuration of both ends.
func SessionConfig() *yamux.Config {
	c := yamux.DefaultConfig()
	// The link is lost only with the VM, which the host sees at once. Timeouts
	// would just cut off a guest that is busy, or a stream that is half closed.
	c.EnableKeepAlive = false
	c.ConnectionWriteTimeout = 365 * 24 * time.Hour
	c.StreamOpenTimeout, c.StreamCloseTimeout = 0, 0
	c.LogOutput = io.Discard
	return c
}
