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
func (n Narrowing) Narrow(s Setting) Settings {
	rule, err := ParseRule(s.Value)
	if s.Key != KeyEgressAllow || s.group == "" || err != nil {
		return Settings{s}
	}
	switch {
	case s.group == originGroup && rule.port != 22:
		return s.replacedBy(KeyHTTPGrant, n.Origin...)
	case s.group == originGroup && n.SSHAgent && n.OriginSSH != "":
		return s.replacedBy(KeyEgressAllow, n.OriginSSH)
	case s.group == originGroup:
		return nil
	case isRegistryGroup(s.group):
		return n.narrowRegistry(s, rule)
	}
	return narrowByTable(s, rule)
}

func isRegistryGroup(name string) bool {
	return name == packagesGroup || slices.Contains(PackageGroups, name)
}

// Group returns the bundled group that an egress rule was expanded from, by which an agent's profile narrows it.
func (s Setting) Group() string {
	if s.Key != KeyEgressAllow {
		return ""
	}
	return s.group
}

// replacedBy returns settings of a key that come from the same place as s.
func (s Setting) replacedBy(key *Key, values ...string) (ss Settings) {
	for _, value := range values {
		s.Key, s.Value = key, value
		ss = append(ss, s)
	}
	return ss
}

func (n Narrowing) narrowRegistry(s Setting, host Rule) Settings {
	switch {
	case host.port == gitProtocolPort, host.port == 22 && !n.SSHAgent:
		return nil
	case host.port == 22, host.kind == addresses && !host.prefix.IsSingleIP():
		return Settings{s} // no request rule can be written for these
	}
	table, _ := parseGroupGrants() // it is embedded, and tested
	grants := []string{RequestRule{methods: []string{"GET", "HEAD"}, host: host}.String()}
	for _, path := range table.RegistryPosts[s.group] {
		grants = append(grants, RequestRule{methods: []string{"POST"}, host: host, path: path}.String())
	}
	return s.replacedBy(KeyHTTPGrant, grants...)
}

func narrowByTable(s Setting, host Rule) (narrowed Settings) {
	table, _ := parseGroupGrants() // it is embedded, and tested
	for _, grant := range table.Grants[s.group] {
		if grant.host == host {
			narrowed = append(narrowed, s.replacedBy(KeyHTTPGrant, grant.String())...)
		}
	}
	if len(narrowed) == 0 {
		return Settings{s} // the user has added it to the group
	}
	for _, deny := range table.Denies {
		if deny.host.name == host.name {
			narrowed = append(narrowed, s.replacedBy(KeyHTTPDeny, deny.String())...)
		}
	}
	return narrowed
}

// bundledGroup returns the innermost of some nested groups that is agentvm's own.
func (g Groups) bundledGroup(within []string) string {
	table, _ := parseGroupGrants() // it is embedded, and tested
	for _, name := range slices.Backward(within) {
		_, redefined := g.defined[name]
		if table.Grants[name] != nil || isRegistryGroup(name) || name == originGroup && !redefined {
			return name
		}
	}
	return ""
}
