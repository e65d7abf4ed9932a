package plan

import (
	"net/netip"
	"slices"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
)

// Stops returns a note on each thing that the runtime will refuse to start with.
func (p *Plan) Stops() (notes []policy.Note) {
	for _, m := range p.Mounts {
		if p.exceedsCeiling(m) {
			notes = append(notes, m.setting.Source.Notef("%s is not allowed by %s, so the sandbox will not start", m.setting, p.ceiling))
		}
	}
	return notes
}

// DeadRules returns a note on each setting, outside the bundled profiles, that can never match.
func (p *Plan) DeadRules() []policy.Note {
	return slices.DeleteFunc(slices.Concat(p.deadEgress(), p.deadGrants(), p.deadRequests(), p.deadSecrets(), p.deadPaths()), func(n policy.Note) bool {
		return n.Layer == policy.BundledLayer || n.Layer == policy.CeilingLayer || n.Layer == policy.RunLayer
	})
}

func never(s policy.Setting, why string) policy.Note {
	return s.Source.Notef("%s can never match: %s", s, why)
}

func (p *Plan) deadEgress() (notes []policy.Note) {
	var dropper policy.Setting
	for _, layer := range slices.Backward(p.stack.Layers) {
		if dropper.Key != nil {
			for _, s := range layer.Where(policy.Setting.GrantsEgress) {
				notes = append(notes, never(s, "network none at "+dropper.Source.String()+" drops it"))
			}
		} else if layer.DropsEgress() {
			dropper = layer.Last(policy.KeyNetwork)
		}
	}
	egress := policy.NewEgress(p.Network())
	for _, s := range p.Settings.Of(policy.KeyEgressAllow) {
		rule, _ := policy.ParseRule(s.Value) // it has been checked
		// Allowing a group and denying one of its members is no mistake.
		if why, dead := egress.Defeats(rule); dead && s.Written == "" {
			notes = append(notes, never(s, why))
		}
	}
	return notes
}

// closed returns why the one host of a rule cannot be reached, if it cannot.
func closed(egress *policy.Egress, rule policy.Rule) (why string, is bool) {
	name, port, exact := rule.Exact()
	verdict := egress.Judge(policy.Destination{Name: name, Addr: netip.AddrPortFrom(netip.Addr{}, port), Class: policy.Public})
	return verdict.Reason, exact && !verdict.Allowed
}

func (p *Plan) deadRequests() (notes []policy.Note) {
	egress := policy.NewEgress(p.Network())
	for _, s := range p.Settings.Of(policy.KeyHTTPAllow) {
		rule, _ := policy.ParseRequestRule(s.Value) // it has been checked
		name, _, exact := rule.Host().Exact()
		if verdict := egress.JudgeLookup(name); exact && !verdict.Allowed {
			notes = append(notes, never(s, "a request rule opens no egress, and "+verdict.Reason))
		}
	}
	return notes
}

func (p *Plan) deadSecrets() (notes []policy.Note) {
	egress, unset := policy.NewEgress(p.Network()), map[string]bool{}
	for _, s := range p.Settings.Of(policy.KeySecret) {
		rule, _ := policy.ParseRule(s.Value) // it has been checked
		if why, is := closed(egress, rule); is {
			notes = append(notes, never(s, "a secret opens no egress, and "+why))
		}
		if !p.stack.Supplied(s.Name) && !unset[s.Name] {
			unset[s.Name], notes = true, append(notes, s.Source.Notef("the secret %s has no value here", s.Name))
		}
	}
	return notes
}

func (p *Plan) deadPaths() (notes []policy.Note) {
	denies := policy.NewPathSet(p.Settings.Of(policy.KeyDeny))
	// mounted holds each end of each mount, and above the directories over them.
	mounted, above := map[string]bool{}, map[string]bool{}
	for _, m := range p.Mounts {
		if deny, ok := denies.Find(m.Destination, m.Destination); ok {
			notes = append(notes, never(m.setting, "it is denied at "+deny.Source.String()))
		}
		for _, end := range []string{m.Source, m.Destination} {
			mounted[end] = true
			for dir := range layers.Upward(end) {
				above[dir] = true
			}
		}
	}
	for _, s := range slices.Concat(p.stack.Layers...).Of(policy.KeyDeny, policy.KeyProtect, policy.KeyHold) {
		pattern, _ := policy.ParsePattern(s.Value) // it has been checked
		meets := func(path string) bool { return above[path] || layers.WithinAny(mounted, path) }
		if fixed := pattern.Fixed(); fixed != "" && !meets(fixed) && !meets(layers.Resolve(fixed)) {
			notes = append(notes, s.Source.Notef("%s is in none of the policy's mounts; a path starts at its file, and **/ before it means every volume", s))
		}
	}
	return notes
}
