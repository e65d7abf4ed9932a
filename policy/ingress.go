package policy

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// PortRange is the ports from First to Last, for TCP and UDP alike.
type PortRange struct{ First, Last uint16 }

var allPorts = PortRange{1, math.MaxUint16}

// ParsePortRange parses "8080", "8000-8100" or "*".
func ParsePortRange(s string) (PortRange, error) {
	if s == "*" {
		return allPorts, nil
	}
	first, last, err := parsePortPair(s, "-")
	if err != nil || first > last {
		return PortRange{}, fmt.Errorf("%.40q is not a port, a range such as 8000-8100, or *", s)
	}
	return PortRange{first, last}, nil
}

func (r PortRange) String() string {
	switch {
	case r == allPorts:
		return "*"
	case r.First == r.Last:
		return strconv.Itoa(int(r.First))
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

// AllowsIngress reports whether peers may reach a port.
func (n Network) AllowsIngress(port uint16) bool {
	return slices.ContainsFunc(n.Ingress, func(r PortRange) bool { return r.First <= port && port <= r.Last })
}

// PublishedPort is a guest's TCP port, and the one that leads to it from the host's loopback.
type PublishedPort struct {
	Host  uint16 `json:"host"`
	Guest uint16 `json:"guest"`
}

// ParsePublishedPort parses "3000" or "8080:80".
func ParsePublishedPort(s string) (PublishedPort, error) {
	host, guest, err := parsePortPair(s, ":")
	if err != nil {
		return PublishedPort{}, fmt.Errorf("%.40q is not a port, or two as HOST:GUEST", s)
	}
	return PublishedPort{host, guest}, nil
}

func (p PublishedPort) String() string { return fmt.Sprintf("%d:%d", p.Host, p.Guest) }

// parsePortPair takes one port for a pair of the same.
func parsePortPair(s, separator string) (uint16, uint16, error) {
	left, right, isPair := strings.Cut(s, separator)
	if !isPair {
		right = left
	}
	first, firstErr := strconv.ParseUint(left, 10, 16)
	second, secondErr := strconv.ParseUint(right, 10, 16)
	if firstErr != nil || secondErr != nil || first == 0 || second == 0 {
		return 0, 0, strconv.ErrSyntax
	}
	return uint16(first), uint16(second), nil
}
