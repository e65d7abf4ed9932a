package api

import (
	"net/netip"
	"time"
)

// The methods of [SandboxService].
const (
	// SetUp prepares the guest. Its reply is the first sign that the guest is up.
	SetUp Method[Sandbox, None] = "SetUp"
	// SetAddressing replaces the guest's addresses.
	SetAddressing Method[Addressing, None] = "SetAddressing"
	// SetFilter replaces the guest's own egress rules.
	SetFilter Method[Filter, None] = "SetFilter"
	// SetTrust has the processes to come trust the sandbox's authority.
	SetTrust Method[Trust, None] = "SetTrust"
	// SetCPUs puts that many CPUs online, and the rest offline.
	SetCPUs Method[int, None] = "SetCPUs"
	// StepClock moves the guest's clock, and returns the time that it then shows.
	StepClock Method[time.Duration, time.Time] = "StepClock"
	// AwaitListeners returns the guest's listeners once their version is not the one given.
	AwaitListeners Method[uint64, Listeners] = "AwaitListeners"
	// Dial joins a stream to a TCP connection made inside the guest.
	Dial Method[Connection, None] = "Dial"
	// CountOOMKills returns how many of a container's processes have been killed for memory.
	CountOOMKills Method[OOMQuery, uint64] = "CountOOMKills"
)

// Listener is a socket on which a guest process waits for peers.
type Listener struct {
	UDP bool
	// Addr is unspecified for a socket that takes every address of its family.
	Addr netip.AddrPort
}

// MaxListeners bounds [Listeners].
const MaxListeners = 1024

// Listeners are all of a guest's, at one moment.
type Listeners struct {
	Version uint64
	Sockets []Listener
}

// Connection is a request to [Dial].
type Connection struct {
	Stream uint32
	Addr   netip.AddrPort
}

// OOMQuery is a request to [CountOOMKills].
type OOMQuery struct {
	Container string
	// Above, if set, holds the reply until the count is larger or the container has ended.
	Above *uint64
}
