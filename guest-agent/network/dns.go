package network

import (
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/agentvm/agentvm/guest-agent/api"
)

const (
	dnsPort    = 53
	dnsTimeout = 10 * time.Second
	// maxDatagram is more than any resolver library asks for.
	maxDatagram = 8 << 10
)

// relayDNS stands in for a name server on the pod's loopback, which packets to
// the guest's own loopback would never reach.
func relayDNS(addr netip.Addr) error {
	local, gateway := netip.AddrPortFrom(addr, dnsPort), netip.AddrPortFrom(api.Resolver, dnsPort)
	datagrams, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(local))
	if err != nil {
		return err
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(local))
	if err != nil {
		return err
	}
	go func() {
		for buf := make([]byte, maxDatagram); ; {
			if n, client, err := datagrams.ReadFromUDPAddrPort(buf); err == nil {
				go relayQuery(datagrams, client, slices.Clone(buf[:n]), gateway)
			}
		}
	}()
	go func() {
		for {
			if client, err := listener.AcceptTCP(); err == nil {
				go relayStream(client, gateway)
			}
		}
	}()
	return nil
}

// relayQuery drops a query that fails, as a network would.
func relayQuery(datagrams *net.UDPConn, client netip.AddrPort, query []byte, gateway netip.AddrPort) {
	server, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(gateway))
	if err != nil {
		return
	}
	defer server.Close()
	_ = server.SetDeadline(time.Now().Add(dnsTimeout))
	_, _ = server.Write(query)
	reply := make([]byte, maxDatagram)
	if n, err := server.Read(reply); err == nil {
		_, _ = datagrams.WriteToUDPAddrPort(reply[:n], client)
	}
}

func relayStream(client *net.TCPConn, gateway netip.AddrPort) {
	defer client.Close()
	server, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(gateway))
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.CloseWrite()
	}()
	_, _ = io.Copy(client, server)
}
