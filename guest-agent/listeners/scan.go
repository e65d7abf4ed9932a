package listeners

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// From sock_diag(7).
const (
	stateClosed = 7 // which an unconnected UDP socket is in
	stateListen = 10

	requestBytes = 56
	messageBytes = 72
	attrV6Only   = 11
)

// scan lists the listening sockets, in a stable order.
func scan() ([]api.Listener, error) {
	var all []api.Listener
	for _, udp := range []bool{false, true} {
		var found []api.Listener
		for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
			messages, err := dump(family, udp)
			if err != nil {
				return nil, err
			}
			for _, m := range messages {
				found = append(found, parse(m, udp)...)
			}
		}
		slices.SortFunc(found, func(a, b api.Listener) int { return a.Addr.Compare(b.Addr) })
		all = append(all, found...)
	}
	return all, nil
}

// dump asks for one state only. The netlink package's own call lists every connection.
func dump(family byte, udp bool) ([][]byte, error) {
	body := make([]byte, requestBytes)
	body[0], body[1] = family, unix.IPPROTO_TCP
	binary.NativeEndian.PutUint32(body[4:], 1<<stateListen)
	if udp {
		body[1] = unix.IPPROTO_UDP
		binary.NativeEndian.PutUint32(body[4:], 1<<stateClosed)
	}
	request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
	request.AddRawData(body)
	return request.Execute(unix.NETLINK_INET_DIAG, nl.SOCK_DIAG_BY_FAMILY)
}

func parse(message []byte, udp bool) []api.Listener {
	addr := netip.AddrFrom16([16]byte(message[8:]))
	if message[0] == unix.AF_INET {
		addr = netip.AddrFrom4([4]byte(message[8:]))
	}
	port := binary.BigEndian.Uint16(message[4:])
	v6Only := false
	attributes, _ := nl.ParseRouteAttr(message[messageBytes:]) // the kernel's are well formed
	for _, a := range attributes {
		v6Only = v6Only || a.Attr.Type == attrV6Only && a.Value[0] != 0
	}
	return listenersOf(udp, netip.AddrPortFrom(addr, port), v6Only)
}
