package link

import (
	"net/netip"
	"slices"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
)

// HandlePing passes each of the guest's echo requests to handle, which must not
// block. The guest's port is the request's identifier, and the peer's is 0. When
// handle returns false, the guest is told that the destination is prohibited.
func (l *Link) HandlePing(handle func(Ends, []byte) bool) { l.ping = handle }

// receiveICMP takes an IP packet of at least its header's minimum size. The
// stack never sees it, as it would answer a ping to any address itself.
func (l *Link) receiveICMP(protocol tcpip.NetworkProtocolNumber, packet []byte) {
	var (
		ip      header.Network = header.IPv6(packet)
		valid                  = header.IPv6(packet).IsValid(len(packet))
		request                = byte(header.ICMPv6EchoRequest)
		refusal                = []byte{byte(header.ICMPv6DstUnreachable), byte(header.ICMPv6Prohibited), 7: 0}
	)
	if protocol == ipv4.ProtocolNumber {
		v4 := header.IPv4(packet)
		ip, valid, request = v4, v4.IsValid(len(packet)) && !v4.More() && v4.FragmentOffset() == 0, byte(header.ICMPv4Echo)
		refusal[0], refusal[1] = byte(header.ICMPv4DstUnreachable), byte(header.ICMPv4AdminProhibited)
	}
	if !valid || len(ip.Payload()) < header.ICMPv4MinimumSize || ip.Payload()[0] != request || l.ping == nil {
		return
	}
	ends := Ends{
		Guest: netip.AddrPortFrom(addrOf(ip.SourceAddress()), header.ICMPv4(ip.Payload()).Ident()),
		Peer:  netip.AddrPortFrom(addrOf(ip.DestinationAddress()), 0),
	}
	if !l.ping(ends, slices.Clone(ip.Payload())) {
		l.sendICMP(ends, append(refusal, packet[:min(len(packet), 128)]...))
	}
}

// SendPong sends the guest an echo reply, under the identifier that it used.
func (l *Link) SendPong(e Ends, message []byte) {
	if len(message) >= header.ICMPv4MinimumSize {
		header.ICMPv4(message).SetIdent(e.Guest.Port())
		l.sendICMP(e, message)
	}
}

// sendICMP relies on the two versions of ICMP having the same header.
func (l *Link) sendICMP(e Ends, message []byte) {
	protocol, sum := header.ICMPv4ProtocolNumber, uint16(0)
	if e.Guest.Addr().Is6() {
		protocol = header.ICMPv6ProtocolNumber
		sum = header.PseudoHeaderChecksum(protocol, address(e.Peer.Addr()), address(e.Guest.Addr()), uint16(len(message)))
	}
	header.ICMPv4(message).SetChecksum(0)
	header.ICMPv4(message).SetChecksum(^checksum.Checksum(message, sum))
	l.send(e, protocol, message[:header.ICMPv4MinimumSize], message[header.ICMPv4MinimumSize:])
}
