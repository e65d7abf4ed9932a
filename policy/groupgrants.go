package policy

import (
	_ "embed" // for groupGrantsText
	"slices"
	"sync"

	"github.com/pelletier/go-toml/v2"
)

//go:embed groupgrants.toml
var groupGrantsText []byte

// groupGrants is what groupgrants.toml holds.
type groupGrants struct {
	Denies        []RequestRule
	Grants        map[string][]RequestRule
	RegistryPosts map[string][]string `toml:"registry_posts"`
}

var parseGroupGrants = sync.OnceValues(func() (g groupGrants, err error) {
	err = toml.Unmarshal(groupGrantsText, &g)
	return g, err
})

// gitProtocolPort is that of git://.
const gitProtocolPort = 9418

// Narrowing replaces the egress rules that bundled groups stand for with request grants, as under an agent's profile.
type Narrowing struct {
	// Origin holds the values of http_grant for the project's origin, and OriginSSH its SSH server's rule.
	Origin    []string
	OriginSSH string
	// SSHAgent is set if the sandbox has the user's ssh-agent. Only then is SSH, which cannot be inspected, left open.
	SSHAgent bool
}

// Narrow returns what stands in for an expanded setting. That is the setting itself unless a bundled group gave it.
func (n Narrowing) Narrow(s Setting) (narrowed Settings) {
	rule, err := ParseRule(s.Value)
	if s.Key != KeyEgressAllow || s.group == "" || err != nil {
		return Settings{s}
	}
	add := func(key *Key, value string) {
		s.Key, s.Value = key, value
		narrowed = append(narrowed, s)
	}
	table, _ := parseGroupGrants() // it is embedded, and tested
	switch isRegistry := s.group == packagesGroup || slices.Contains(PackageGroups, s.group); {
	case s.group == originGroup && rule.port == 22:
		if n.SSHAgent && n.OriginSSH != "" {
			add(KeyEgressAllow, n.OriginSSH)
		}
	case s.group == originGroup:
		for _, grant := range n.Origin {
			add(KeyHTTPGrant, grant)
		}
	case isRegistry && (rule.port == gitProtocolPort || rule.port == 22 && !n.SSHAgent):
	case isRegistry && rule.port != 22 && (rule.kind != addresses || rule.prefix.IsSingleIP()):
		add(KeyHTTPGrant, RequestRule{methods: []string{"GET", "HEAD"}, host: rule}.String())
		for _, path := range table.RegistryPosts[s.group] {
			add(KeyHTTPGrant, RequestRule{methods: []string{"POST"}, host: rule, path: path}.String())
		}
	default:
		for _, grant := range table.Grants[s.group] {
			if grant.host == rule {
				add(KeyHTTPGrant, grant.String())
			}
		}
		if len(narrowed) == 0 {
			return Settings{s} // the user has added it to the group
		}
		for _, deny := range table.Denies {
			if deny.host.name == rule.name {
				add(KeyHTTPDeny, deny.String())
			}
		}
	}
	return narrowed
}

// bundledGroup returns the innermost of some nested groups that is agentvm's own.
func (g Groups) bundledGroup(within []string) string {
	table, _ := parseGroupGrants() // it is embedded, and tested
	for _, name := range slices.Backward(within) {
		_, redefined := g.defined[name]
		if table.Grants[name] != nil || name == packagesGroup || slices.Contains(PackageGroups, name) || name == originGroup && !redefined {
			return name
		}
	}
	return ""
}
