package policy

import (
	"net/netip"
	"slices"
)

// Class is the kind of place that an address leads to.
type Class string

// A policy can grant the first three classes whole.
const (
	Public  Class = "public"
	Private Class = "private"
	// Host is loopback and the node's own addresses.
	Host Class = "host"
	// LinkLocal includes the clouds' metadata services, wherever they sit.
	LinkLocal Class = "link-local"
	// Unroutable is unspecified, multicast and reserved. No rule reaches it.
	Unroutable Class = "unroutable"
)

var (
	linkLocalRanges = prefixes(
		"169.254.0.0/16", "fe80::/10",
		"168.63.129.16/32",   // Azure
		"100.100.100.200/32", // Alibaba Cloud
		"fd00:ec2::/32",      // AWS
		"fd20:ce::254/128",   // Google Cloud
	)
	privateRanges = prefixes(
		"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10",
		"100.64.0.0/10",  // carrier-grade NAT, and mesh VPNs
		"192.0.0.0/24",   // protocol assignments
		"198.18.0.0/15",  // benchmarking
		"64:ff9b:1::/48", // a site's own NAT64
	)
	unroutableRanges = prefixes("0.0.0.0/8", "224.0.0.0/3", "::/96", "ff00::/8")

	nat64     = netip.MustParsePrefix("64:ff9b::/96")
	sixToFour = netip.MustParsePrefix("2002::/16")
)

// Classify returns the class of addr on a node that has the given addresses.
func Classify(addr netip.Addr, node []netip.Addr) Class {
	addr = addr.WithZone("")
	target := finalAddress(addr)
	switch {
	case within(linkLocalRanges, target):
		return LinkLocal
	case target.IsLoopback(), slices.Contains(node, target), slices.Contains(node, addr):
		return Host
	case !target.IsValid(), within(unroutableRanges, target):
		return Unroutable
	case within(privateRanges, target):
		return Private
	}
	return Public
}

// finalAddress returns the IPv4 address that an IPv6 address stands for, if it
// stands for one, and otherwise addr.
func finalAddress(addr netip.Addr) netip.Addr {
	b := addr.As16()
	switch {
	case nat64.Contains(addr):
		return netip.AddrFrom4([4]byte(b[12:]))
	case sixToFour.Contains(addr):
		return netip.AddrFrom4([4]byte(b[2:6]))
	}
	return addr.Unmap()
}

func within(ranges []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(addr) })
}

func prefixes(cidrs ...string) []netip.Prefix {
	parsed := make([]netip.Prefix, len(cidrs))
	for i, cidr := range cidrs {
		parsed[i] = netip.MustParsePrefix(cidr)
	}
	return parsed
}
