package policy

import (
	"cmp"
	"fmt"
	"slices"
)

// anySecret, as a secret's name in a ceiling, allows secrets of every name.
const anySecret = "*"

// collaboratorCeiling is what that tier may have unless the node names a profile.
const collaboratorCeiling = `
network = { profile = "public", ingress = "*" }
secrets."*".hosts = "*:*"`

// Ceiling is the most that a tier may have. A nil one limits nothing.
type Ceiling struct {
	Tier Tier
	// Name is its profile's.
	Name     string
	settings Settings
}

// Ceiling returns a tier's. supplied tells which secrets the run has.
func (n Node) Ceiling(tier Tier, supplied func(name string) bool) (*Ceiling, error) {
	c := &Ceiling{Tier: tier, Name: cmp.Or(n.Ceilings[tier], map[Tier]string{Owner: Unrestricted, Untrusted: "solitary"}[tier])}
	var err error
	switch c.Name {
	case Unrestricted:
		return nil, nil
	case Refuse:
		return nil, fmt.Errorf("the %s tier is refused on this node, by trust.%[1]s.ceiling in %s", tier, n.Path)
	case "":
		c.Name = "default"
		c.settings, err = Parse(Source{Layer: BundledLayer, Place: "the default ceiling"}, []byte(collaboratorCeiling))
	default:
		c.settings, err = n.profile(c.Name, supplied)
	}
	if err != nil {
		return nil, fmt.Errorf("the ceiling of the %s tier: %w", tier, err)
	}
	for i := range c.settings {
		c.settings[i].Source.Layer = CeilingLayer
	}
	return c, nil
}

func (c *Ceiling) String() string { return fmt.Sprintf("the %s tier's ceiling", c.Tier) }

// Network returns the ceiling for [Network], on which each connection is judged.
func (c *Ceiling) Network() *NetworkCeiling {
	if c == nil {
		return nil
	}
	n := c.settings.Policy().Network
	return &NetworkCeiling{Tier: c.Tier, Classes: n.Classes, Allow: n.Allow, AllowRequests: n.AllowRequests, GrantedRequests: n.GrantedRequests}
}

// Resources returns the largest VM that the tier may have. Zero is no limit.
func (c *Ceiling) Resources() Resources {
	if c == nil {
		return Resources{}
	}
	return c.settings.Policy().Resources
}

// AllowsHostNetwork reports whether a run may be in the host's network namespace.
func (c *Ceiling) AllowsHostNetwork() bool {
	return c == nil || c.settings.Has(KeyNetwork, string(Host))
}

// HostPaths returns the host's paths that the tier may mount.
func (c *Ceiling) HostPaths() Settings {
	if c == nil {
		return nil
	}
	return c.settings.Of(KeyRead, KeyWrite)
}

// AllowsHostPath reports whether a path, whose links are resolved, may be mounted.
func (c *Ceiling) AllowsHostPath(path string, writable bool) bool {
	return slices.ContainsFunc(c.HostPaths(), func(s Setting) bool { return Within(s.Value, path) && (s.Key == KeyWrite || !writable) })
}

// Limit returns merged settings as far as the ceiling allows them, with its own
// restrictions added, and a note on each that was cut. Egress rules stay, since
// what they reach depends on the address; see [Ceiling.Network].
func (c *Ceiling) Limit(ss Settings) (Settings, []Note) {
	if c == nil {
		return ss, nil
	}
	l := limiter{Ceiling: c, egress: NewEgress(c.settings.Policy().Network), devices: NewPathSet(c.settings.Of(KeyDevices))}
	for _, s := range ss {
		l.limit(s)
	}
	secrets := map[string]bool{}
	for _, s := range l.kept.Of(KeySecret) {
		secrets[s.Name] = true
	}
	for _, s := range ss.Of(KeySecret) {
		if !secrets[s.Name] {
			// It must not reach the guest as a plain variable instead.
			l.kept = append(l.kept, Setting{Key: KeyEnvDeny, Value: s.Name, Source: Source{Layer: CeilingLayer, Place: c.Name}})
		}
	}
	added := c.settings.Where(func(s Setting) bool {
		switch s.Key {
		case KeySecret:
			return s.Name != anySecret && !secrets[s.Name]
		case KeyUndo:
			return true
		case KeyNetwork, KeyCPUs, KeyMemory: // the last two would fix the VM's size
			return false
		}
		return s.Effect() == Restricts || s.Effect() == Limits && l.kept.Last(s.Key).Key == nil
	})
	// As one layer, in which network "none" drops nothing more.
	return Merge(append(l.kept, added...)), l.notes
}

func (c *Ceiling) allowsSecret(s Setting) bool {
	if c == nil {
		return true
	}
	hosts := c.settings.Of(KeySecret).Where(func(own Setting) bool { return own.Name == s.Name || own.Name == anySecret })
	return NewEgress(Network{Allow: parsed(hosts, KeySecret, ParseRule)}).AllowsAll(s)
}

type limiter struct {
	*Ceiling
	egress  *Egress
	devices *PathSet
	kept    Settings
	notes   []Note
}

func (l *limiter) limit(s Setting) {
	within := l.within(s)
	l.kept = append(l.kept, within...)
	switch {
	case len(within) == 0:
		l.notes = append(l.notes, s.Source.Notef("%s is cut by %s", s, l.Ceiling))
	case within[0].Value != s.Value:
		l.notes = append(l.notes, s.Source.Notef("%s is cut to %s by %s", s, within.Values(s.Key), l.Ceiling))
	case s.Key == KeyHTTPGrant && !l.egress.AllowsAll(s):
		// A host can have many grants, and gets one note.
		rule, _ := ParseRequestRule(s.Value) // it has been checked
		if note := s.Source.Notef("%s for %s reaches only what %s allows too", s.Path(), rule.host, l.Ceiling); !slices.Contains(l.notes, note) {
			l.notes = append(l.notes, note)
		}
	case s.GrantsEgress() && !l.egress.AllowsAll(s):
		l.notes = append(l.notes, s.Source.Notef("%s reaches only what %s allows too", s, l.Ceiling))
	}
}

// within returns what is left of s.
func (l *limiter) within(s Setting) Settings {
	allowed := true
	switch s.Key {
	case KeyIngress:
		return l.ingress(s)
	case KeySecret:
		allowed = l.allowsSecret(s)
	case KeyDevices:
		pattern, _ := ParsePattern(s.Value) // it has been checked
		_, allowed = l.devices.Find("/", pattern.Fixed())
		allowed = allowed || l.settings.Has(s.Key, s.Value)
	case KeyLift:
		allowed = l.settings.Has(s.Key, s.Value) || l.settings.Has(s.Key, everyProtection)
	case KeyHideCredentials, KeyReveal:
		allowed = !l.settings.Has(KeyHideCredentials, on) || l.settings.Has(s.Key, s.Value)
	case KeyUndo:
		allowed = len(l.settings.Of(KeyUndo)) == 0 || l.settings.Has(s.Key, s.Value)
	case KeySockets, KeyDNSServers, KeySetuid, KeyWritableSubmounts:
		allowed = s.Effect() != Grants || l.settings.Has(s.Key, s.Value)
	}
	if s.Effect() == Limits {
		if most := l.settings.Last(s.Key); most.Key != nil && most.Amount() < s.Amount() {
			return Settings{most}
		}
	}
	if !allowed {
		return nil
	}
	return Settings{s}
}

func (l *limiter) ingress(s Setting) Settings {
	asked, _ := ParsePortRange(s.Value) // it has been checked
	var within Settings
	for _, r := range parsed(l.settings, KeyIngress, ParsePortRange) {
		if both := (PortRange{max(r.First, asked.First), min(r.Last, asked.Last)}); both.First <= both.Last {
			s.Value = both.String()
			within = append(within, s)
		}
	}
	return within
}
