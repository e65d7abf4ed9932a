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
	from, to, isRange := strings.Cut(s, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(from, 10, 16)
	last, lastErr := strconv.ParseUint(to, 10, 16)
	if firstErr != nil || lastErr != nil || first == 0 || first > last {
		return PortRange{}, fmt.Errorf("%.40q is not a port, a range such as 8000-8100, or *", s)
	}
	return PortRange{uint16(first), uint16(last)}, nil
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
