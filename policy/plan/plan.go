// Package plan turns a user's layers into what a launcher must do: the annotations,
// mounts, devices and variables of a run. It also judges destinations and paths by
// them, and finds the rules that can never match.
package plan

import (
	"cmp"
	"net/netip"
	"os"
	"slices"
	"strconv"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
	"github.com/agentvm/agentvm/policy/providers"
)

// Options say where a plan is for.
type Options struct {
	// Remote is for a cluster, whose files and ceilings are not this machine's.
	Remote bool
	// Tier is the one to annotate, if any.
	Tier policy.Tier
}

// Plan is one run's policy.
type Plan struct {
	Tier    policy.Tier            `json:"tier,omitzero"`
	Profile string                 `json:"profile"`
	Image   string                 `json:"image,omitempty"`
	Mounts  []Mount                `json:"mounts"`
	Devices []string               `json:"devices"`
	Env     []Variable             `json:"env"`
	Ports   []policy.PublishedPort `json:"ports"`
	Hooks   []string               `json:"hooks,omitempty"`

	// Settings are those in force, under the tier's ceiling.
	Settings policy.Settings `json:"-"`
	Notes    []policy.Note   `json:"-"`
	// Commands and AWS are where the launcher gets the secrets whose variables hold placeholders.
	Commands []Command      `json:"-"`
	AWS      *providers.AWS `json:"-"`

	stack   *layers.Stack
	remote  bool
	ceiling *policy.Ceiling
	// annotated are those that the node does not have in a profile of its own.
	annotated policy.Settings
	// secrets holds the names among them.
	secrets map[string]bool
	// replaced holds the keys that a patched document has been noted to have.
	replaced map[*policy.Key]bool
}

// Variable is one of the container's.
type Variable struct {
	Name  string `json:"name"`
	Value string `json:"value,omitempty"`
	// FromHost is set for a secret, whose value the tool takes from its own environment.
	FromHost bool `json:"from_host,omitempty"`
	// AlsoInHost is set for a secret whose Value is the host's variable's, and so need not be in a command line.
	AlsoInHost bool `json:"-"`
}

// New looks at the host, and changes nothing there.
func New(stack *layers.Stack, o Options) (*Plan, error) {
	p := &Plan{
		Tier: o.Tier, Profile: stack.Profile.Value, stack: stack, remote: o.Remote, Notes: slices.Clone(stack.Notes),
		replaced: map[*policy.Key]bool{},
		Mounts:   []Mount{}, Devices: []string{}, Env: []Variable{}, Ports: []policy.PublishedPort{},
	}
	if stack.ProviderProblem != nil {
		return nil, stack.ProviderProblem
	}
	asked, err := withCommandHosts(p.merge(append(slices.Clip(stack.Layers), stack.Provider.Settings)))
	if err != nil {
		return nil, err
	}
	// What is too large to travel is refused before any work is spent on it.
	if _, err := asked.Annotations(); err != nil {
		return nil, err
	}
	ceiling, err := stack.Node.Ceiling(stack.Tier, passedBy(asked))
	if err != nil {
		return nil, err
	}
	if !o.Remote {
		p.ceiling = ceiling
	}
	inTier, tierCuts := stack.Tier.Limit(asked)
	var cuts []policy.Note
	p.Settings, cuts = p.ceiling.Limit(inTier)
	p.note(append(tierCuts, cuts...)...)
	if err := p.checkProvider(); err != nil {
		return nil, err
	}
	if err := p.addMounts(); err != nil {
		return nil, err
	}
	for _, s := range p.Settings.Of(policy.KeyHome, policy.KeyDockerfile) {
		if p.outsideTier(Mount{Source: s.Resolved, setting: s}) {
			return nil, s.Source.Errorf("%s is outside the checkout, which the %s tier's ceiling does not allow", s, stack.Tier)
		}
		if err := p.checkLinks(s, nil); err != nil {
			return nil, s.Source.Errorf("%s: %w", s, err)
		}
	}
	p.addGitDirs()
	stored, err := p.addStoredSecrets()
	if err != nil {
		return nil, err
	}
	derived, err := p.throughMounts(asked)
	if err != nil {
		return nil, err
	}
	derived = slices.Concat(derived, stored, p.holdUsersHooks(), p.denyLogins(), p.addDevices())
	if err := p.addSockets(); err != nil {
		return nil, err
	}
	p.Settings = policy.Merge(append(p.Settings, derived...))
	p.annotate(asked, derived)
	p.addProcess()
	return p, nil
}

func (p *Plan) note(notes ...policy.Note) { p.Notes = append(p.Notes, notes...) }

func fromProfile(s policy.Setting) bool {
	return s.Source.Layer == policy.BundledLayer || s.Source.Layer == policy.ProfileLayer
}

// merge leaves out the secrets that a profile offers and nobody has, and grants
// ingress to published ports.
func (p *Plan) merge(layers []policy.Settings) policy.Settings {
	merged := policy.Merge(layers...).Where(func(s policy.Setting) bool {
		return !slices.Contains(policy.SecretKeys, s.Key) || s.Name != "*" && (!fromProfile(s) || p.stack.Supplied(s.Name))
	})
	for _, s := range merged.Of(policy.KeyPorts) {
		port, _ := policy.ParsePublishedPort(s.Value) // it has been checked
		merged = append(merged, policy.Setting{Key: policy.KeyIngress, Value: strconv.Itoa(int(port.Guest)), Source: s.Source})
	}
	return policy.Merge(merged)
}

// passedBy returns a test for the variables that the launcher is told to pass.
func passedBy(ss policy.Settings) func(name string) bool {
	passed := map[string]bool{}
	for _, s := range ss.Of(policy.KeySecret, policy.KeyEnv) {
		passed[s.Name] = passed[s.Name] || s.Value != ""
	}
	return func(name string) bool { return passed[name] }
}

// annotate picks what must travel. That is what was asked for, since the node
// applies its ceiling itself.
func (p *Plan) annotate(asked, derived policy.Settings) {
	base := p.stack.Base
	var own []policy.Settings
	for _, layer := range p.stack.Layers {
		own = append(own, layer.Where(func(s policy.Setting) bool { return s.Source.Layer != policy.BundledLayer }))
	}
	// A pod's first container has no variables, so only this says which secrets it has.
	above := append(p.merge(append(own, p.stack.Provider.Settings)), asked.Of(policy.KeySecret)...)
	if above.DropsEgress() && len(above.Policy().Network.Classes) > 0 || p.stack.BaseChanged {
		// One layer cannot both drop the profile's egress and grant a class, nor take a host from one of its secrets.
		base, above = policy.Floor, asked.Where(func(s policy.Setting) bool { return s.Key != policy.KeyNetwork || s.GrantsEgress() })
	}
	// Without a profile the node's default would apply, which may be wider.
	p.annotated = policy.Merge(slices.Concat(policy.Settings{{Key: policy.KeyProfile, Value: base}}, above, derived))
}

// Annotations returns the run's. A document that is being patched brings its own,
// of which the restrictions, secrets and a lower tier are kept, and the ports that it declares.
func (p *Plan) Annotations(own policy.Annotations, ingress ...policy.PortRange) (policy.Annotations, error) {
	brought, err := own.Settings()
	if err != nil {
		return nil, err
	}
	settings, same := slices.Clone(p.annotated), map[string]bool{}
	for _, s := range settings.Of(policy.SecretKeys...) {
		same[s.Path()+"="+s.Value] = true
	}
	for _, s := range brought {
		// Where a secret of the policy's goes is the policy's alone to say.
		ownSecret := s.Key == policy.KeySecretFile || slices.Contains(policy.SecretKeys, s.Key) && (!p.declares(s.Name) || same[s.Path()+"="+s.Value])
		if s.Key.Effect == policy.Restricts || ownSecret || s.Key == policy.KeyHTTPAllow && !p.hasRequestRules(s) {
			settings = append(settings, s)
		} else if !p.replaced[s.Key] {
			p.replaced[s.Key] = true
			p.note(s.Source.Notef("the file's own value gives way to the policy's"))
		}
	}
	for _, ports := range ingress {
		settings = append(settings, policy.Setting{Key: policy.KeyIngress, Value: ports.String()})
	}
	a, err := policy.Merge(settings).Annotations()
	if err != nil {
		return nil, err
	}
	tier, err := own.Tier()
	if p.Tier != 0 || tier != policy.Owner {
		a[policy.TrustAnnotation] = min(tier, cmp.Or(p.Tier, tier)).String()
	}
	return a, cmp.Or(err, a.CheckSize())
}

func (p *Plan) declares(secret string) bool {
	if p.secrets == nil {
		p.secrets = map[string]bool{}
		for _, s := range p.annotated.Of(policy.SecretKeys...) {
			p.secrets[s.Name] = true
		}
	}
	return p.secrets[secret]
}

// hasRequestRules reports whether the policy has http_allow rules for hosts of which s, a
// document's rule, is for some. s would then widen them. Otherwise it only narrows.
func (p *Plan) hasRequestRules(s policy.Setting) bool {
	rule, _ := policy.ParseRequestRule(s.Value) // it has been checked
	own := p.annotated.Policy().Network.AllowRequests
	name, port, exact := rule.Host().Exact()
	d := policy.Destination{Name: name, Addr: netip.AddrPortFrom(netip.Addr{}, port), Class: policy.Public}
	return len(own) > 0 && (!exact || policy.NewEgress(policy.Network{AllowRequests: own}).HasRequestRules(d))
}

// addProcess fills in the image, variables, ports and hooks.
func (p *Plan) addProcess() {
	p.Image, p.Hooks = p.Settings.Last(policy.KeyImage).Value, p.Settings.Values(policy.KeyStartHook)
	variables := map[string]Variable{}
	for _, v := range p.Env {
		variables[v.Name] = v
	}
	for _, s := range p.Settings.Of(policy.KeySecret, policy.KeySecretHeader) {
		if s.Source.Layer != policy.CeilingLayer && (p.remote || p.stack.Supplied(s.Name)) {
			variables[s.Name] = Variable{Name: s.Name, FromHost: true}
		}
	}
	for _, s := range p.Settings.Of(policy.KeySecretFile) {
		delete(variables, s.Name)
	}
	for _, s := range p.Settings.Of(policy.KeyEnv) {
		isSecret := policy.IsKnownSecret(s.Name) || p.declares(s.Name)
		variables[s.Name] = Variable{Name: s.Name, Value: s.Value, AlsoInHost: isSecret && s.Value != "" && s.Value == os.Getenv(s.Name)}
	}
	for _, name := range append(p.Settings.Values(policy.KeyEnvDeny), policy.MarkerVariable) {
		delete(variables, name)
	}
	p.addHostSecrets(variables)
	p.Env = p.Env[:0]
	for _, v := range variables {
		p.Env = append(p.Env, v)
	}
	slices.SortFunc(p.Env, func(a, b Variable) int { return cmp.Compare(a.Name, b.Name) })

	network := p.Network()
	for _, value := range p.Settings.Values(policy.KeyPorts) {
		if port, _ := policy.ParsePublishedPort(value); network.AllowsIngress(port.Guest) {
			p.Ports = append(p.Ports, port)
		}
	}
}

// Network returns the grants that the gateway would be given.
func (p *Plan) Network() policy.Network {
	n := p.Settings.Policy().Network
	n.Ceiling = p.ceiling.Network()
	return n
}
