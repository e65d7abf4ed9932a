package plan

import (
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
)

// denyLogins keeps the store of logins from a sandbox that has a directory above it, or in it, mounted.
func (p *Plan) denyLogins() (denied policy.Settings) {
	store := layers.Resolve(p.stack.Dirs.Logins())
	for _, m := range p.Mounts {
		setting := policy.Setting{Key: policy.KeyDeny, Source: policy.Source{Layer: policy.UserLayer, Place: "your logins"}}
		switch {
		case p.remote:
		case policy.Within(m.Source, store):
			setting.Value = policy.QuotePattern(move(store, m.Source, m.Destination))
			denied = append(denied, setting)
		case policy.Within(store, m.Source):
			setting.Value = policy.QuotePattern(m.Destination)
			denied = append(denied, setting)
		}
	}
	return denied
}
