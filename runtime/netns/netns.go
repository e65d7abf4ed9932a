// Package netns reads and prepares a pod's network namespace on the host.
package netns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Do calls f on a thread of its own that is in the namespace ns, or in the
// caller's if ns is nil. The thread ends with f, so f may change it further.
func Do(ns *os.File, f func() error) error {
	result := make(chan error, 1)
	go func() { result <- onDisposableThread(ns, f) }()
	return <-result
}

func onDisposableThread(ns *os.File, f func() error) error {
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() {
		// Go never ends the main thread, and /proc/PID/ns shows its namespace.
		// While it is held here, the next goroutine gets another.
		defer runtime.UnlockOSThread()
		return Do(ns, f)
	}
	if ns != nil {
		if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil && !isCurrent(ns) {
			return fmt.Errorf("enter the network namespace %s: %w", ns.Name(), err)
		}
	}
	return f()
}

// isCurrent reports whether the calling thread is in ns. Under a rootless containerd it
// can be in the host's, and yet may not enter that.
func isCurrent(ns *os.File) bool {
	current, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return false
	}
	defer current.Close()
	return Same(current, ns)
}

// Same reports whether two files are one namespace.
func Same(a, b *os.File) bool {
	aInfo, aErr := a.Stat()
	bInfo, bErr := b.Stat()
	return aErr == nil && bErr == nil && os.SameFile(aInfo, bInfo)
}

// OpenOwn opens the namespace of this process.
func OpenOwn() (*os.File, error) { return os.Open("/proc/self/ns/net") }

// IsOwn reports whether a namespace is that of this process.
func IsOwn(namespace *os.File) (bool, error) {
	own, err := OpenOwn()
	if err != nil {
		return false, err
	}
	defer own.Close()
	return Same(own, namespace), nil
}

// AllowPing lets every group in a pod's namespace send pings, as CRI does.
func AllowPing(ns *os.File) error {
	return Do(ns, func() error { return os.WriteFile("/proc/sys/net/ipv4/ping_group_range", []byte("0 2147483647"), 0) })
}

// RaiseLoopback brings up the loopback interface of a new namespace.
func RaiseLoopback(ns *os.File) error {
	return Do(ns, func() error {
		lo, err := netlink.LinkByName("lo")
		if err != nil {
			return err
		}
		return netlink.LinkSetUp(lo)
	})
}

// Addressing is how a namespace is attached to the network.
type Addressing struct {
	// Addresses leaves out loopback and link-local ones.
	Addresses []netip.Prefix
	// Routers are the next hops of the default routes.
	Routers []netip.Addr
}

// Addrs returns the addresses without their prefix lengths.
func (a Addressing) Addrs() []netip.Addr {
	addrs := make([]netip.Addr, len(a.Addresses))
	for i, prefix := range a.Addresses {
		addrs[i] = prefix.Addr()
	}
	return addrs
}

// Read returns the addressing of ns, or of the caller's namespace if ns is nil.
func Read(ns *os.File) (Addressing, error) {
	var a Addressing
	err := Do(ns, func() error {
		addresses, err := wholeDump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
		if err != nil {
			return fmt.Errorf("list addresses: %w", err)
		}
		for _, address := range addresses {
			if addr := toAddr(address.IP); addr.IsGlobalUnicast() {
				bits, _ := address.Mask.Size()
				a.Addresses = append(a.Addresses, netip.PrefixFrom(addr, bits))
			}
		}
		if ns == nil {
			return nil // a node can hold a whole internet's routes
		}
		a.Routers, err = routers()
		return err
	})
	return a, err
}

func routers() ([]netip.Addr, error) {
	routes, err := wholeDump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list routes: %w", err)
	}
	var found []netip.Addr
	for _, route := range routes {
		if route.Gw != nil && (route.Dst == nil || route.Dst.IP.IsUnspecified()) {
			found = append(found, toAddr(route.Gw))
		}
	}
	return found, nil
}

// wholeDump repeats a listing that a concurrent change interrupted.
func wholeDump[T any](list func() ([]T, error)) (items []T, err error) {
	for range 10 {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}
