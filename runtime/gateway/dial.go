package gateway

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// dial connects from the gateway's own network namespace, which is the pod's.
func dial(ctx context.Context, network string, addr netip.AddrPort) (net.Conn, error) {
	if network == pingNetwork {
		return dialPing(addr.Addr())
	}
	return new(net.Dialer).DialContext(ctx, network, addr.String())
}

func dialPing(addr netip.Addr) (net.Conn, error) {
	family, protocol, peer := unix.AF_INET6, unix.IPPROTO_ICMPV6, unix.Sockaddr(&unix.SockaddrInet6{Addr: addr.As16()})
	if addr.Is4() {
		family, protocol, peer = unix.AF_INET, unix.IPPROTO_ICMP, &unix.SockaddrInet4{Addr: addr.As4()}
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return nil, fmt.Errorf("ping takes a net.ipv4.ping_group_range that covers every group: %w", err)
	}
	socket := os.NewFile(uintptr(fd), "ping")
	defer socket.Close()
	if err := unix.Connect(fd, peer); err != nil {
		return nil, err
	}
	return net.FileConn(socket)
}
