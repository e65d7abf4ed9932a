package plan

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
)

// Access is what a sandbox can do with a destination or a path.
type Access string

// The first two are for destinations, and the others for paths.
const (
	Allowed    Access = "allowed"
	Blocked    Access = "blocked"
	Writable   Access = "writable"
	Held       Access = "held"
	ReadOnly   Access = "read-only"
	Masked     Access = "masked"
	Denied     Access = "denied"
	NotMounted Access = "not mounted"
)

// Verdict is the answer for one destination or path.
type Verdict struct {
	Access Access `json:"verdict"`
	Reason string `json:"reason"`
	// By is the setting that decided, if one did.
	By policy.Setting `json:"-"`
}

// JudgeDestination asks what the gateway asks. A name without an address is taken
// to lead to a public one, so that no lookup is needed. node is the host's addresses.
func (p *Plan) JudgeDestination(d policy.Destination, node []netip.Addr) Verdict {
	egress := policy.NewEgress(p.Network())
	if d.Class = policy.Public; d.Addr.Addr().IsValid() {
		d.Class = policy.Classify(d.Addr.Addr(), node)
	}
	verdict := egress.Judge(d)
	if lookup := egress.JudgeLookup(d.Name); !d.Name.IsZero() && !lookup.Allowed {
		verdict = lookup
	}
	if own := policy.NewEgress(p.Settings.Policy().Network); verdict.Allowed && own.OnlyGranted(d) {
		return p.grantedVerdict(d)
	}
	v, keys := Verdict{Access: Blocked, Reason: verdict.Reason}, []*policy.Key{policy.KeyEgressDeny}
	if verdict.Allowed {
		v.Access, keys = Allowed, []*policy.Key{policy.KeyEgressAllow, policy.KeyNetwork}
	}
	if verdict.Learned {
		v.By = p.Settings.Last(policy.KeyLearn)
	}
	for _, s := range p.Settings.Of(keys...) {
		if s.Value == verdict.By {
			v.By = s
		}
	}
	return v
}

// mountAt returns the innermost mount whose end, as side picks it, holds a path.
func (p *Plan) mountAt(path string, side func(Mount) string) (found Mount, ok bool) {
	for _, m := range p.Mounts {
		if policy.Within(side(m), path) && len(side(m)) > len(side(found)) {
			found, ok = m, true
		}
	}
	return found, ok
}

func source(m Mount) string      { return m.Source }
func destination(m Mount) string { return m.Destination }

func move(path, from, to string) string { return filepath.Join(to, strings.TrimPrefix(path, from)) }

// Locate takes an absolute path of the container, or else of the host. It returns where that leads on the host, and the mount that has it.
func (p *Plan) Locate(path string) (onHost string, m Mount, ok bool) {
	onHost = path
	m, ok = p.mountAt(path, destination)
	if ok {
		onHost = move(path, m.Destination, m.Source)
	}
	// A link shows no more than the sandbox has of its target.
	if onHost = layers.Resolve(onHost); !ok || !policy.Within(m.Source, onHost) {
		m, ok = p.mountAt(onHost, source)
	}
	return onHost, m, ok
}

// JudgePath takes a path as [Plan.Locate] does. It does not read the file.
func (p *Plan) JudgePath(path string) Verdict {
	onHost, m, ok := p.Locate(path)
	if !ok {
		return Verdict{Access: NotMounted, Reason: fmt.Sprintf("no grant holds %q", onHost)}
	}
	path = move(onHost, m.Source, m.Destination)
	m, _ = p.mountAt(path, destination)
	by := func(access Access, s policy.Setting) Verdict { return Verdict{access, "by " + s.String(), s} }
	if p.exceedsCeiling(m) {
		return Verdict{Denied, "the host path is not allowed by " + p.ceiling.String(), m.setting}
	}
	if s, ok := policy.NewPathSet(p.Settings.Of(policy.KeyDeny)).Find(m.Destination, path); ok {
		return by(Denied, s)
	}
	if !m.Writable {
		return by(ReadOnly, m.setting)
	}
	if s, ok := policy.NewPathSet(p.Settings.Of(policy.KeyProtect)).Find(m.Destination, path); ok {
		return by(ReadOnly, s)
	}
	if s, ok := policy.NewPathSet(p.Settings.Of(policy.KeyHold)).Find(m.Destination, path); ok {
		return by(Held, s)
	}
	protections, lower := p.Settings.Policy().Filesystem.Protections(), strings.ToLower(path)
	if name, ok := policy.NamesOf(protections).Covering(strings.TrimPrefix(path, strings.TrimSuffix(m.Destination, "/"))); ok {
		return Verdict{Access: Held, Reason: "by the protection " + name}
	}
	if gitsOwn.MatchString(lower) && slices.Contains(protections, policy.GitProtection) {
		return Verdict{Access: Held, Reason: "by the protection git, unless the change is harmless"}
	}
	return by(Writable, m.setting)
}

// gitsOwn is the usual places of a repository's commands. The file server also follows its settings.
var gitsOwn = regexp.MustCompile(`/\.git/(config|hooks(/.*)?)$`)

func (p *Plan) exceedsCeiling(m Mount) bool {
	return p.stack.Node.BoundsHostPaths(p.ceiling, false) && !p.ceiling.AllowsHostPath(m.Source, m.Writable)
}
