package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Run is what a node makes of a sandbox's annotations.
type Run struct {
	Policy
	Profile string
	Tier    Tier
	Ceiling *Ceiling
	// BoundsHostPaths is set if the launcher's mounts must be within the ceiling.
	BoundsHostPaths bool
	// Cuts say what the tier took away.
	Cuts []Note

	// Secrets are by name.
	Secrets []Secret

	settings Settings
	// denied holds the variables that are removed.
	denied map[string]bool
}

// Launch is what a node knows of a sandbox's first container.
type Launch struct {
	Annotations Annotations
	Env         []string
	// CRI is set for a pod.
	CRI bool
}

// Admit lays a launch's annotations over their profile, and holds them to their tier.
func (n Node) Admit(l Launch) (*Run, error) {
	asked, err := l.Annotations.Settings()
	if err != nil {
		return nil, err
	}
	tier, err := l.Annotations.Tier()
	if err != nil {
		return nil, err
	}
	r := &Run{Tier: min(tier, n.TierFor(l.CRI)), Profile: cmp.Or(asked.Last(KeyProfile).Value, n.DefaultProfile, Floor)}
	if _, ok := l.Annotations[TrustAnnotation]; ok && tier > r.Tier {
		r.Cuts = append(r.Cuts, Source{Place: "annotation " + TrustAnnotation}.Notef("%s is cut to %s, since no annotation raises a tier", tier, r.Tier))
	}
	// A value can come later, with another container or in a file, so an annotation counts too.
	supplied := func(name string) bool {
		return slices.ContainsFunc(asked, func(s Setting) bool { return s.Name == name && (s.Key == KeySecret || s.Key == KeySecretFile) }) ||
			slices.ContainsFunc(l.Env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") && entry != name+"=" })
	}
	if r.Ceiling, err = n.Ceiling(r.Tier, supplied); err != nil {
		return nil, err
	}
	base, err := n.profile(r.Profile, supplied)
	if err != nil {
		return nil, err
	}
	if forLauncher := base.Where(func(s Setting) bool { return s.Key.Annotation == "" }); len(forLauncher) > 0 {
		return nil, forLauncher[0].Source.Errorf("a container's profile on a node cannot hold %s; only the launcher mounts host paths and sets up the process", forLauncher[0].Path())
	}
	if asked, err = NewGroups(supplied).Expand(asked); err != nil {
		return nil, err
	}
	merged, tierCuts := r.Tier.Limit(Merge(base, asked))
	settings, cuts := r.Ceiling.Limit(merged)
	r.settings, r.Cuts, r.BoundsHostPaths = settings, slices.Concat(r.Cuts, tierCuts, cuts), n.BoundsHostPaths(r.Ceiling, l.CRI)
	r.Policy = settings.Policy()
	r.Network.Ceiling = r.Ceiling.Network()
	r.denied = map[string]bool{}
	for _, name := range settings.Values(KeyEnvDeny) {
		r.denied[name] = true
	}
	onContainer := slices.ContainsFunc(base, func(s Setting) bool { return s.Source.Layer == BundledLayer && s.Source.Place == Unrestricted })
	r.Secrets = r.secrets(merged, !onContainer || r.Tier == Untrusted)
	return r, nil
}

// Check fails if the default profile or a ceiling cannot be used.
func (n Node) Check() error {
	supplied := func(string) bool { return false }
	_, err := n.profile(cmp.Or(n.DefaultProfile, Floor), supplied)
	for tier := Untrusted; err == nil && tier <= Owner; tier++ {
		if n.Ceilings[tier] != Refuse {
			_, err = n.Ceiling(tier, supplied)
		}
	}
	return err
}

// BoundsHostPaths reports whether a launcher's mounts must be within the ceiling.
// An owner who lowers a run's tier still chooses them, unless the ceiling lists some.
func (n Node) BoundsHostPaths(c *Ceiling, cri bool) bool {
	return c != nil && (cri || n.TierFor(cri) != Owner || len(c.HostPaths()) > 0)
}

// profile returns a profile's merged settings as a node sees them: with no
// variables, and without the paths that a bundled one asks of the launcher.
func (n Node) profile(name string, supplied func(string) bool) (Settings, error) {
	chain, err := n.Profiles.Chain(name)
	if err != nil {
		return nil, err
	}
	var layers []Settings
	groups := NewGroups(supplied)
	for _, p := range chain {
		if p.Agent {
			return nil, fmt.Errorf("the profile %s depends on a user's own settings; use `agentvm run %[1]s`, or `agentvm compile -- %[1]s`", p.Name)
		}
		layer, err := p.Settings.Where(func(s Setting) bool {
			return s.Key != KeyAppliesTo && (p.Path != "" || s.Key.Annotation != "")
		}).Expand(Context{})
		if err != nil {
			return nil, err
		}
		groups = groups.With(layer)
		if layer, err = groups.Expand(layer); err != nil {
			return nil, err
		}
		layers = append(layers, layer)
	}
	return Merge(layers...), nil
}

// Environment returns a process's variables without those that the policy denies.
func (r *Run) Environment(env []string) []string {
	removed := func(name string) bool {
		i, ok := slices.BinarySearchFunc(r.Secrets, name, func(s Secret, name string) int { return cmp.Compare(s.Name, name) })
		return r.denied[name] || ok && r.Secrets[i].Removed
	}
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return removed(name)
	})
}
