package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// Rule is one entry of egress_allow or egress_deny.
type Rule struct {
	kind   ruleKind
	name   Name         // for the kinds that have one
	prefix netip.Prefix // for addresses
	port   rulePort
}

type ruleKind uint8

const (
	exactName    ruleKind = iota + 1 // a.example
	namesBelow                       // *.a.example
	nameAndBelow                     // .a.example
	anyPublic                        // *
	addresses                        // 192.0.2.1, 192.0.2.0/24
)

// rulePort is a port number, or one of two special values.
type rulePort int32

const (
	defaultPorts rulePort = 0
	everyPort    rulePort = -1
)

// ParseRule parses HOST[:PORT], where HOST is a name, a wildcard, an address or
// a CIDR, and PORT a number or *. IPv6 takes brackets when a port follows.
func ParseRule(s string) (Rule, error) {
	r, err := parseRule(s)
	if err != nil {
		return Rule{}, fmt.Errorf("egress rule %.300q: %w", s, err)
	}
	return r, nil
}

func parseRule(s string) (Rule, error) {
	if strings.Contains(s, "://") {
		return Rule{}, errors.New("give a host, not a URL")
	}
	host, port, hasPort := splitPort(s)
	r, err := parseHost(host)
	if err == nil && hasPort {
		r.port, err = parsePort(port)
	}
	return r, err
}

func splitPort(s string) (host, port string, hasPort bool) {
	if inner, ok := strings.CutPrefix(s, "["); ok {
		if host, port, ok := strings.Cut(inner, "]:"); ok {
			return host, port, true
		}
		if host, ok := strings.CutSuffix(inner, "]"); ok {
			return host, "", false
		}
	}
	if strings.Count(s, ":") == 1 {
		return strings.Cut(s, ":")
	}
	return s, "", false
}

func parseHost(s string) (Rule, error) {
	if s == "*" {
		return Rule{kind: anyPublic}, nil
	}
	if _, err := netip.ParseAddr(s); err == nil || strings.ContainsAny(s, "/:") {
		prefix, err := parsePrefix(s)
		return Rule{kind: addresses, prefix: prefix}, err
	}
	kind := exactName
	if rest, ok := strings.CutPrefix(s, "*."); ok {
		kind, s = namesBelow, rest
	} else if rest, ok := strings.CutPrefix(s, "."); ok {
		kind, s = nameAndBelow, rest
	}
	name, err := ParseName(s)
	return Rule{kind: kind, name: name}, err
}

func parsePrefix(s string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(s); err == nil && addr.Zone() == "" {
		return netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()), nil
	}
	prefix, err := netip.ParsePrefix(s)
	switch {
	case err != nil:
		return prefix, errors.New("not a name, an address or a CIDR")
	case prefix != prefix.Masked():
		return prefix, fmt.Errorf("bits are set past the prefix length; write %s or %s", prefix.Masked(), prefix.Addr())
	case prefix.Addr().Is4In6():
		return netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96), nil
	}
	return prefix, nil
}

func parsePort(s string) (rulePort, error) {
	if s == "*" {
		return everyPort, nil
	}
	n, err := strconv.ParseUint(s, 10, 16)
	if err != nil || n == 0 {
		return 0, fmt.Errorf("port %.20q is not * or a number from 1 to 65535", s)
	}
	return rulePort(n), nil
}

// String returns the form that [ParseRule] reads back.
func (r Rule) String() string {
	host := r.host()
	if r.port == defaultPorts {
		return host
	}
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	if r.port == everyPort {
		return host + ":*"
	}
	return host + ":" + strconv.Itoa(int(r.port))
}

func (r Rule) host() string {
	switch r.kind {
	case namesBelow:
		return "*." + r.name.s
	case nameAndBelow:
		return "." + r.name.s
	case anyPublic:
		return "*"
	case addresses:
		if r.prefix.IsSingleIP() {
			return r.prefix.Addr().String()
		}
		return r.prefix.String()
	default:
		return r.name.s
	}
}

// Exact returns the one name that r is for, if there is one, and a port that r covers.
func (r Rule) Exact() (name Name, port uint16, ok bool) {
	if port = 443; r.port > 0 {
		port = uint16(r.port)
	}
	return r.name, port, r.kind == exactName
}

// OnEveryPort returns r for all ports.
func (r Rule) OnEveryPort() Rule {
	r.port = everyPort
	return r
}

// Addr returns the one address that r is for, if there is one.
func (r Rule) Addr() (netip.Addr, bool) { return r.prefix.Addr(), r.prefix.IsSingleIP() }

// MarshalText implements [encoding.TextMarshaler].
func (r Rule) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (r *Rule) UnmarshalText(text []byte) (err error) {
	*r, err = ParseRule(string(text))
	return err
}

// ParseDestination parses HOST, HOST:PORT or a URL. The port is 443 unless given.
// A name has no address yet, and neither has a class.
func ParseDestination(s string) (Destination, error) {
	host := s
	if u, err := url.Parse(s); err == nil && u.Host != "" {
		host = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), map[string]string{"http": "80", "ssh": "22"}[u.Scheme], "443"))
	}
	r, err := parseRule(host)
	name, port, exact := r.Exact()
	if err != nil || r.port == everyPort || !exact && !r.prefix.IsSingleIP() {
		return Destination{}, fmt.Errorf("%.300q is not a HOST:PORT with one host and one port", s)
	}
	return Destination{Name: name, Addr: netip.AddrPortFrom(r.prefix.Addr(), port)}, nil
}
