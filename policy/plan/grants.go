package plan

import (
	"net/netip"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// grantedVerdict lists the requests that a host is open to, when http_grant is all that opens it.
func (p *Plan) grantedVerdict(d policy.Destination) Verdict {
	grants := p.Settings.Of(policy.KeyHTTPGrant).Where(func(s policy.Setting) bool {
		rule, _ := policy.ParseRequestRule(s.Value) // it has been checked
		return policy.NewHosts([]policy.Rule{rule.Host()}).Cover(d)
	})
	return Verdict{
		Access: Allowed, By: grants.Last(policy.KeyHTTPGrant),
		Reason: "inspected, and open only to " + strings.Join(grants.Values(policy.KeyHTTPGrant), ", "),
	}
}

// deadGrants finds the grants whose host is denied, and those that limit nothing because the host is fully open.
func (p *Plan) deadGrants() (notes []policy.Note) {
	egress := policy.NewEgress(p.Network())
	for _, s := range p.Settings.Of(policy.KeyHTTPGrant) {
		// Opening or denying a host of a profile or a group is no mistake.
		if fromProfile(s) || s.Source.Layer == policy.RunLayer || strings.HasPrefix(s.Written, "@") {
			continue
		}
		rule, _ := policy.ParseRequestRule(s.Value) // it has been checked
		name, port, exact := rule.Host().Exact()
		d := policy.Destination{Name: name, Addr: netip.AddrPortFrom(netip.Addr{}, port), Class: policy.Public}
		if why, dead := egress.Defeats(rule.Host()); dead {
			notes = append(notes, never(s, why))
		} else if exact && !egress.OnlyGranted(d) {
			notes = append(notes, s.Source.Notef("%s has no effect, because an egress rule opens the host fully; http_allow narrows an open host", s))
		}
	}
	return notes
}
