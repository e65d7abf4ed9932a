package network

import (
	"encoding/binary"
	"fmt"
	"net"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// copyMark lets the copy of a refused packet out.
const copyMark = 0x61766d

const socketBuffer = 32 << 20

// family is what differs between the versions of IP.
type family struct {
	table nftables.TableFamily
	// address is the offset of a packet's destination, and size its length.
	address, size               uint32
	icmp, echo, portUnreachable byte
}

var families = []family{
	{nftables.TableFamilyIPv4, 16, net.IPv4len, unix.IPPROTO_ICMP, 8, 3},
	{nftables.TableFamilyIPv6, 24, net.IPv6len, unix.IPPROTO_ICMPV6, 128, 4},
}

// installFilter replaces the tables called agentvm, in one step.
func installFilter(f api.Filter) error {
	// The kernel answers each rule, and all answers must fit.
	conn, err := nftables.New(nftables.WithSockOptions(func(c *netlink.Conn) error {
		if err := c.SetReadBuffer(socketBuffer); err != nil {
			return err
		}
		return c.SetWriteBuffer(socketBuffer)
	}))
	if err != nil {
		return err
	}
	for _, family := range families {
		table := &nftables.Table{Name: "agentvm", Family: family.table}
		conn.DelTable(conn.AddTable(table))
		conn.AddTable(table)
		fill := func(chain *nftables.Chain, rules ...[]expr.Any) {
			chain.Table = table
			conn.AddChain(chain)
			for _, rule := range rules {
				conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: rule})
			}
		}
		fill(&nftables.Chain{Name: "refuse"}, family.refusal()...)
		fill(&nftables.Chain{Name: "egress"}, family.egress(f)...)
		for name, hook := range map[string]*nftables.ChainHook{"output": nftables.ChainHookOutput, "forward": nftables.ChainHookForward} {
			fill(&nftables.Chain{Name: name, Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: nftables.ChainPriorityFilter},
				append(equals(&expr.Meta{Key: expr.MetaKeyOIFNAME, Register: 1}, []byte("eth0\x00")), goTo("egress")))
		}
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("install the egress rules: %w", err)
	}
	return nil
}

var (
	accept = &expr.Verdict{Kind: expr.VerdictAccept}
	mark   = binary.NativeEndian.AppendUint32(nil, copyMark)
)

func goTo(chain string) expr.Any { return &expr.Verdict{Kind: expr.VerdictGoto, Chain: chain} }

func equals(load expr.Any, value []byte) []expr.Any {
	return []expr.Any{load, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value}}
}

func protocol(number byte) []expr.Any {
	return equals(&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, []byte{number})
}

func transport(offset, size uint32) expr.Any {
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: size}
}

func and(mask []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))}
}

func port(n uint16) []byte { return binary.BigEndian.AppendUint16(nil, n) }

func (f family) destination() expr.Any {
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: f.address, Len: f.size}
}

// refusal sends the gateway a copy, which it refuses too and puts on record.
func (f family) refusal() [][]expr.Any {
	return [][]expr.Any{
		{&expr.Immediate{Register: 1, Data: mark}, &expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true}, f.destination(), &expr.Dup{RegAddr: 1}},
		append(protocol(unix.IPPROTO_TCP), &expr.Reject{Type: unix.NFT_REJECT_TCP_RST}),
		{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: f.portUnreachable}},
	}
}

// egress judges only what can begin a flow, and so needs no connection tracking.
func (f family) egress(filter api.Filter) [][]expr.Any {
	const flags, syn, ack = 13, 0x02, 0x10
	isNot := func(value byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte{value}} }
	rules := [][]expr.Any{
		append(equals(&expr.Meta{Key: expr.MetaKeyMARK, Register: 1}, mark), accept),
		append(protocol(unix.IPPROTO_TCP), transport(flags, 1), and([]byte{syn | ack}), isNot(syn), accept),
		append(protocol(f.icmp), transport(0, 1), isNot(f.echo), accept),
	}
	for _, ports := range filter.Served {
		rules = append(rules, append(protocol(unix.IPPROTO_UDP), transport(0, 2),
			&expr.Range{Op: expr.CmpOpEq, Register: 1, FromData: port(ports[0]), ToData: port(ports[1])}, accept))
	}
	for _, rule := range slices.Concat([]api.FilterRule{{Port: dnsPort, Accept: true}}, filter.Rules, []api.FilterRule{{}}) {
		rules = append(rules, f.translate(rule)...)
	}
	return rules
}

func (f family) translate(r api.FilterRule) (rules [][]expr.Any) {
	var to, then []expr.Any
	if r.Prefix.IsValid() {
		if r.Prefix.Addr().BitLen() != int(f.size)*8 {
			return nil
		}
		network := toIPNet(r.Prefix)
		to = append([]expr.Any{f.destination()}, equals(and(network.Mask), network.IP)...)
	}
	protocols := [][]expr.Any{nil}
	if r.Port != 0 {
		protocols, then = [][]expr.Any{protocol(unix.IPPROTO_TCP), protocol(unix.IPPROTO_UDP)}, equals(transport(2, 2), port(r.Port))
	}
	if r.OnlyTCP {
		protocols = [][]expr.Any{protocol(unix.IPPROTO_TCP)}
	}
	verdict := goTo("refuse")
	if r.Accept {
		verdict = accept
	}
	for _, p := range protocols {
		rules = append(rules, slices.Concat(to, p, then, []expr.Any{verdict}))
	}
	return rules
}
