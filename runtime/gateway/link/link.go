// Package link joins a guest's network card to a gVisor network stack that
// answers for every address.
//
// QEMU's socket back end sends Ethernet frames, each after a 32-bit length. The
// guest's interface is set not to use ARP or neighbour discovery, so the
// Ethernet header is only stripped and added, and the stack sees plain IP.
package link

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// NIC is the stack's only interface.
const NIC tcpip.NICID = 1

const (
	lengthBytes = 4
	// maxFrame is the size of QEMU's own buffer.
	maxFrame = 68 << 10
	// queueLength packets can wait for a guest that does not read. More are dropped.
	queueLength = 1024
	gatewayMAC  = "\x02\x00\x00\x00\x00\x01"
)

// Link is a network stack and its connection to the guest.
type Link struct {
	*stack.Stack
	endpoint *channel.Endpoint
	guestMAC net.HardwareAddr
	ping     func(Ends, []byte) bool
}

// New returns a link that moves no packets until Run.
func New() (*Link, error) {
	mac, err := net.ParseMAC(api.GuestMAC)
	if err != nil {
		return nil, err
	}
	l := &Link{
		Stack: stack.New(stack.Options{
			NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, ipv6.NewProtocol},
			TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
		}),
		endpoint: channel.New(queueLength, api.MTU, ""),
		guestMAC: mac,
	}
	// Nothing between the guest's memory and ours corrupts a packet.
	l.endpoint.LinkEPCapabilities = stack.CapabilityRXChecksumOffload
	sack := tcpip.TCPSACKEnabled(true)
	// The stack drops a guest's SYN for as long as an earlier connection from that port is in
	// TIME-WAIT. That state is for packets that come late, and on this link none does.
	timeWait := tcpip.TCPTimeWaitTimeoutOption(time.Millisecond)
	for _, err := range []tcpip.Error{
		l.SetTransportProtocolOption(tcp.ProtocolNumber, &timeWait),
		l.CreateNIC(NIC, l.endpoint),
		l.SetPromiscuousMode(NIC, true),
		l.SetSpoofing(NIC, true),
		l.SetTransportProtocolOption(tcp.ProtocolNumber, &sack),
	} {
		if err != nil {
			return nil, fmt.Errorf("set up the network stack: %s", err)
		}
	}
	l.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: NIC}, {Destination: header.IPv6EmptySubnet, NIC: NIC}})
	return l, nil
}

// Run moves packets until QEMU hangs up, which is no error, or breaks the framing.
func (l *Link) Run(conn io.ReadWriter) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go l.transmit(ctx, conn)
	reader := bufio.NewReaderSize(conn, lengthBytes+maxFrame)
	for {
		prefix, err := reader.Peek(lengthBytes)
		if err != nil {
			return nil
		}
		length := int(binary.BigEndian.Uint32(prefix))
		if length > maxFrame {
			return errors.New("a frame is larger than QEMU ever sends")
		}
		frame, err := reader.Peek(lengthBytes + length)
		if err != nil {
			return nil
		}
		l.receive(frame[lengthBytes:])
		_, _ = reader.Discard(len(frame)) // it is buffered
	}
}

func (l *Link) receive(frame []byte) {
	if len(frame) < header.EthernetMinimumSize {
		return
	}
	protocol, packet := header.Ethernet(frame).Type(), frame[header.EthernetMinimumSize:]
	switch transportOf(protocol, packet) {
	case tcp.ProtocolNumber, udp.ProtocolNumber:
		pkt := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(packet)})
		l.endpoint.InjectInbound(protocol, pkt)
		pkt.DecRef()
	case header.ICMPv4ProtocolNumber, header.ICMPv6ProtocolNumber:
		l.receiveICMP(protocol, packet)
	}
}

// transportOf returns 0 for what is not IP.
func transportOf(protocol tcpip.NetworkProtocolNumber, packet []byte) tcpip.TransportProtocolNumber {
	switch {
	case protocol == ipv4.ProtocolNumber && len(packet) >= header.IPv4MinimumSize:
		return header.IPv4(packet).TransportProtocol()
	case protocol == ipv6.ProtocolNumber && len(packet) >= header.IPv6MinimumSize:
		return header.IPv6(packet).TransportProtocol()
	}
	return 0
}

func (l *Link) transmit(ctx context.Context, conn io.Writer) {
	prefix := make([]byte, lengthBytes+header.EthernetMinimumSize)
	for {
		pkt := l.endpoint.ReadContext(ctx)
		if pkt == nil {
			return
		}
		binary.BigEndian.PutUint32(prefix, uint32(header.EthernetMinimumSize+pkt.Size()))
		header.Ethernet(prefix[lengthBytes:]).Encode(&header.EthernetFields{
			SrcAddr: gatewayMAC, DstAddr: tcpip.LinkAddress(l.guestMAC), Type: pkt.NetworkProtocolNumber,
		})
		frame := append(net.Buffers{prefix}, pkt.AsSlices()...)
		_, _ = frame.WriteTo(conn) // Run sees the end of the connection
		pkt.DecRef()
	}
}
