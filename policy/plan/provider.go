package plan

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/providers"
)

// Command is a host command that prints a secret's value.
type Command struct {
	Secret, Script string
	// Lifetime is how long the output lasts, if the agent's settings say so.
	Lifetime time.Duration
}

// checkProvider fails if the tier's ceiling would cut the run off from its provider.
func (p *Plan) checkProvider() error {
	setup := p.stack.Provider
	for _, s := range slices.Concat(setup.Settings.Of(policy.KeySecret), setup.Egress.Of(policy.KeyHTTPGrant, policy.KeyEgressAllow)) {
		allowed := slices.ContainsFunc(p.Settings, func(kept policy.Setting) bool { return kept.Path() == s.Path() && kept.Value == s.Value })
		if s.Key != policy.KeySecret {
			allowed = p.ceilingReaches(policy.Settings{s}.Policy().Network)
		}
		if !allowed {
			return s.Source.Errorf("this provider needs %s, which %s does not allow; ask for the host to be added to the ceiling, or use the default provider", s, p.ceiling)
		}
	}
	return nil
}

// ceilingReaches reports whether the ceiling allows the named hosts of n, supposing that they are public or that they are private.
func (p *Plan) ceilingReaches(n policy.Network) bool {
	n.Ceiling = p.ceiling.Network()
	egress := policy.NewEgress(n)
	return !slices.ContainsFunc(n.Reachable(), func(rule policy.Rule) bool {
		name, port, exact := rule.Exact()
		reaches := func(class policy.Class) bool {
			return egress.Judge(policy.Destination{Name: name, Addr: netip.AddrPortFrom(netip.Addr{}, port), Class: class}).Allowed
		}
		return exact && !reaches(policy.Public) && !reaches(policy.Private)
	})
}

// withCommandHosts gives its usual hosts to each known variable that has a command and no hosts.
func withCommandHosts(asked policy.Settings) (policy.Settings, error) {
	for _, command := range asked.Of(policy.KeySecretCommand) {
		if slices.ContainsFunc(asked.Of(policy.KeySecret), func(s policy.Setting) bool { return s.Name == command.Name }) {
			continue
		}
		hosts := policy.KnownHosts(command.Name)
		if len(hosts) == 0 {
			return nil, command.Source.Errorf("the secret %s has a command and no hosts; name those that may get it in secrets.%[1]s.hosts", command.Name)
		}
		for _, host := range hosts {
			asked = append(asked, policy.Setting{Key: policy.KeySecret, Name: command.Name, Value: host, Source: command.Source})
		}
	}
	return asked, nil
}

// commandKeyPrefixes are what clients expect a key to start with. A placeholder is made before its command has run.
var commandKeyPrefixes = map[string]string{
	"ANTHROPIC_API_KEY": "sk-ant-api03-", "CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-", "OPENAI_API_KEY": "sk-", "CODEX_API_KEY": "sk-",
	"GITHUB_TOKEN": "gho_", "GH_TOKEN": "gho_", "COPILOT_GITHUB_TOKEN": "gho_", "GITLAB_TOKEN": "glpat-",
}

// addHostSecrets fills in the secrets that only the launcher can get: from a command, an agent's settings or AWS's SDK.
func (p *Plan) addHostSecrets(variables map[string]Variable) {
	isRun, setup := p.stack.Run != nil, p.stack.Provider
	for _, name := range slices.Sorted(maps.Keys(setup.Values)) {
		if _, passed := variables[name]; passed {
			if variables[name] = (Variable{Name: name, FromHost: true}); !isRun {
				p.note(policy.Note{Message: "only `agentvm run` takes keys from an agent's settings; for another launcher, export " + name})
			}
		}
	}
	for _, s := range p.Settings.Of(policy.KeySecretCommand) {
		// A value that the policy gives, or one in the agent's settings, comes first.
		if _, inSettings := setup.Values[s.Name]; inSettings || !variables[s.Name].FromHost {
			continue
		}
		if !isRun {
			p.note(s.Source.Notef("only `agentvm run` runs the command of the secret %s; for another launcher, export %[1]s", s.Name))
			continue
		}
		variables[s.Name] = Variable{Name: s.Name, Value: policy.Placeholder(s.Name, commandKeyPrefixes[s.Name])}
		p.Commands = append(p.Commands, Command{s.Name, s.Value, setup.Lifetimes[s.Name]})
	}
	if _, passed := variables[providers.AWSAccessKey]; passed && setup.AWS != nil {
		if p.AWS = setup.AWS; !isRun {
			p.note(policy.Note{Message: "only `agentvm run` signs requests for Bedrock; for another launcher, export AWS_BEARER_TOKEN_BEDROCK"})
		}
	}
}
