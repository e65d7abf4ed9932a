package link

import (
	"net/netip"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
)

// Ends are the two ends of a flow.
type Ends struct{ Guest, Peer netip.AddrPort }

// EndsOf converts the id of a packet from the guest.
func EndsOf(id stack.TransportEndpointID) Ends {
	guest, _ := netip.AddrFromSlice(id.RemoteAddress.AsSlice())
	peer, _ := netip.AddrFromSlice(id.LocalAddress.AsSlice())
	return Ends{Guest: netip.AddrPortFrom(guest, id.RemotePort), Peer: netip.AddrPortFrom(peer, id.LocalPort)}
}

func address(a netip.Addr) tcpip.Address { return tcpip.AddrFromSlice(a.AsSlice()) }

func protocolOf(a netip.Addr) tcpip.NetworkProtocolNumber {
	if a.Is4() {
		return ipv4.ProtocolNumber
	}
	return ipv6.ProtocolNumber
}

// HandleUDP passes each of the guest's datagrams to handle, which must not
// block. When it returns false, the guest is told that the port is unreachable.
func (l *Link) HandleUDP(handle func(Ends, []byte) bool) {
	l.SetTransportProtocolHandler(udp.ProtocolNumber, func(id stack.TransportEndpointID, pkt *stack.PacketBuffer) bool {
		return handle(EndsOf(id), pkt.Data().AsRange().ToSlice())
	})
}

// SendUDP sends the guest a datagram from the peer, or drops it.
func (l *Link) SendUDP(e Ends, payload []byte) {
	route, err := l.FindRoute(NIC, address(e.Peer.Addr()), address(e.Guest.Addr()), protocolOf(e.Guest.Addr()), false)
	if err != nil {
		return
	}
	defer route.Release()
	pkt := stack.NewPacketBuffer(stack.PacketBufferOptions{
		ReserveHeaderBytes: int(route.MaxHeaderLength()) + header.UDPMinimumSize,
		Payload:            buffer.MakeWithData(payload),
	})
	defer pkt.DecRef()
	pkt.TransportProtocolNumber = udp.ProtocolNumber
	h := header.UDP(pkt.TransportHeader().Push(header.UDPMinimumSize))
	length := uint16(pkt.Size())
	h.Encode(&header.UDPFields{SrcPort: e.Peer.Port(), DstPort: e.Guest.Port(), Length: length})
	sum := ^h.CalculateChecksum(checksum.Checksum(payload, route.PseudoHeaderChecksum(udp.ProtocolNumber, length)))
	if sum == 0 {
		sum = 0xffff // zero would mean that there is none
	}
	h.SetChecksum(sum)
	_ = route.WritePacket(stack.NetworkHeaderParams{Protocol: udp.ProtocolNumber, TTL: route.DefaultTTL()}, pkt)
}
