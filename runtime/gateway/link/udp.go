package link

import (
	"math"

	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
)

// HandleUDP passes each of the guest's datagrams to handle, which must not
// block. When it returns false, the guest is told that the port is unreachable.
func (l *Link) HandleUDP(handle func(Ends, []byte) bool) {
	l.SetTransportProtocolHandler(udp.ProtocolNumber, func(id stack.TransportEndpointID, pkt *stack.PacketBuffer) bool {
		return handle(EndsOf(id), pkt.Data().AsRange().ToSlice())
	})
}

// SendUDP sends the guest a datagram from the peer, or drops it.
func (l *Link) SendUDP(e Ends, payload []byte) {
	h, length := make(header.UDP, header.UDPMinimumSize), uint16(header.UDPMinimumSize+len(payload))
	h.Encode(&header.UDPFields{SrcPort: e.Peer.Port(), DstPort: e.Guest.Port(), Length: length})
	pseudo := header.PseudoHeaderChecksum(udp.ProtocolNumber, address(e.Peer.Addr()), address(e.Guest.Addr()), length)
	sum := ^h.CalculateChecksum(checksum.Checksum(payload, pseudo))
	if sum == 0 {
		sum = math.MaxUint16 // zero would mean that there is none
	}
	h.SetChecksum(sum)
	l.send(e, udp.ProtocolNumber, h, payload)
}
