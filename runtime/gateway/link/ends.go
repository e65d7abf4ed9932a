package link

import (
	"context"
	"errors"
	"net/netip"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"
)

// Ends are the two ends of a flow.
type Ends struct{ Guest, Peer netip.AddrPort }

// EndsOf converts the id of a packet from the guest.
func EndsOf(id stack.TransportEndpointID) Ends {
	return Ends{Guest: netip.AddrPortFrom(addrOf(id.RemoteAddress), id.RemotePort), Peer: netip.AddrPortFrom(addrOf(id.LocalAddress), id.LocalPort)}
}

func addrOf(a tcpip.Address) netip.Addr {
	addr, _ := netip.AddrFromSlice(a.AsSlice())
	return addr
}

func address(a netip.Addr) tcpip.Address { return tcpip.AddrFromSlice(a.AsSlice()) }

func fullAddress(a netip.AddrPort) tcpip.FullAddress {
	return tcpip.FullAddress{NIC: NIC, Addr: address(a.Addr()), Port: a.Port()}
}

func protocolOf(a netip.Addr) tcpip.NetworkProtocolNumber {
	if a.Is4() {
		return ipv4.ProtocolNumber
	}
	return ipv6.ProtocolNumber
}

// send sends the guest one packet from the peer, or drops it.
func (l *Link) send(e Ends, protocol tcpip.TransportProtocolNumber, transportHeader, payload []byte) {
	route, err := l.FindRoute(NIC, address(e.Peer.Addr()), address(e.Guest.Addr()), protocolOf(e.Guest.Addr()), false)
	if err != nil {
		return
	}
	defer route.Release()
	pkt := stack.NewPacketBuffer(stack.PacketBufferOptions{
		ReserveHeaderBytes: int(route.MaxHeaderLength()) + len(transportHeader),
		Payload:            buffer.MakeWithData(payload),
	})
	defer pkt.DecRef()
	pkt.TransportProtocolNumber = protocol
	copy(pkt.TransportHeader().Push(len(transportHeader)), transportHeader)
	_ = route.WritePacket(stack.NetworkHeaderParams{Protocol: protocol, TTL: route.DefaultTTL()}, pkt)
}

// Conn is the gateway's end of a TCP connection with the guest.
type Conn struct {
	*gonet.TCPConn
	// Abort resets the connection, and throws away what has not been sent.
	Abort func()
}

// Accept completes the guest's handshake, or returns nil.
func Accept(request *tcp.ForwarderRequest) *Conn {
	var queue waiter.Queue
	endpoint, err := request.CreateEndpoint(&queue)
	request.Complete(err != nil)
	if err != nil {
		return nil
	}
	return &Conn{TCPConn: gonet.NewTCPConn(&queue, endpoint), Abort: endpoint.Abort}
}

// Dial connects to the guest as the peer. gonet's own would hide the endpoint.
func (l *Link) Dial(ctx context.Context, e Ends) (*Conn, error) {
	var queue waiter.Queue
	endpoint, err := l.NewEndpoint(tcp.ProtocolNumber, protocolOf(e.Guest.Addr()), &queue)
	if err != nil {
		return nil, errors.New(err.String())
	}
	entry, ready := waiter.NewChannelEntry(waiter.WritableEvents)
	queue.EventRegister(&entry)
	defer queue.EventUnregister(&entry)

	endpoint.SocketOptions().SetReuseAddress(true)
	if endpoint.Bind(fullAddress(e.Peer)) != nil {
		// An earlier connection from that port is still closing.
		err = endpoint.Bind(fullAddress(netip.AddrPortFrom(e.Peer.Addr(), 0)))
	}
	if err == nil {
		err = endpoint.Connect(fullAddress(e.Guest))
	}
	if _, started := err.(*tcpip.ErrConnectStarted); started {
		select {
		case <-ready:
			err = endpoint.LastError()
		case <-ctx.Done():
			err = &tcpip.ErrTimeout{}
		}
	}
	if err != nil {
		endpoint.Close()
		return nil, errors.New(err.String())
	}
	return &Conn{TCPConn: gonet.NewTCPConn(&queue, endpoint), Abort: endpoint.Abort}, nil
}
