package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Tier is how far whoever starts a run is trusted. A higher one is trusted more.
type Tier uint8

// The tiers. The zero value is none.
const (
	Untrusted Tier = iota + 1
	Collaborator
	Owner
)

// TierNames are those of the tiers, lowest first.
var TierNames = []string{"untrusted", "collaborator", "owner"}

// ParseTier parses a tier's name.
func ParseTier(s string) (Tier, error) {
	i := slices.Index(TierNames, strings.ToLower(s))
	if i < 0 {
		return 0, fmt.Errorf("%.40q is not owner, collaborator or untrusted", s)
	}
	return Tier(i + 1), nil
}

func (t Tier) String() string {
	if t == 0 {
		return ""
	}
	return TierNames[t-1]
}

// MarshalText implements [encoding.TextMarshaler].
func (t Tier) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (t *Tier) UnmarshalText(text []byte) (err error) {
	*t, err = ParseTier(string(text))
	return err
}

// Limit returns merged settings as the tier has them whatever its ceiling is, and a
// note on each that was cut.
func (t Tier) Limit(ss Settings) (Settings, []Note) {
	var cuts []Note
	if learn := ss.Last(KeyLearn); learn.Value == on && t != Owner {
		cuts = append(cuts, learn.Source.Notef("%s is cut, since only the owner tier may have it", learn))
		ss = ss.Where(func(s Setting) bool { return s.Key != KeyLearn })
	}
	if t == Untrusted {
		ss = Merge(append(slices.Clip(ss), Setting{Key: KeyInspect, Value: on, Source: Source{Layer: CeilingLayer, Place: "the untrusted tier"}}))
	}
	return ss, cuts
}

// Refuse takes the place of a ceiling's profile, and lets nothing run in the tier.
const Refuse = "refuse"

// Node is the part of the node config that decides what a policy means.
type Node struct {
	// Path is the config's, for messages.
	Path     string
	Profiles Profiles
	// DefaultProfile is that of a container that names none. Empty means [Floor].
	DefaultProfile string
	// DefaultTier is zero unless the config sets it. See [Node.TierFor].
	DefaultTier Tier
	// Ceilings holds a profile's name or [Refuse], for the tiers that the config sets.
	Ceilings map[Tier]string
	// Environments holds where `agentvm run` runs, for the tiers that the config sets.
	Environments map[Tier]Environment
	// GitHub holds the tiers of logins, which are in lower case.
	GitHub map[string]Tier
}

// TierFor returns the highest tier that a run can have. A direct client holds
// containerd's socket, and a pod's author does not.
func (n Node) TierFor(cri bool) Tier {
	if cri {
		return cmp.Or(n.DefaultTier, Collaborator)
	}
	return cmp.Or(n.DefaultTier, Owner)
}
