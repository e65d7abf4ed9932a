package policy

import (
	"reflect"
	"strings"
	"testing"
)

func TestResolve(t *testing.T) {
	dir := writeFiles(t, map[string]string{
		"team.toml":      "profile = 'ai-agent'\n[network]\negress_allow = ['git.test:22']\negress_deny = ['x.test']",
		"untrusted.toml": "[network]\nprofile = 'public'",
	})
	for name, c := range map[string]struct {
		byDefault string
		policy    Policy
		network   Network
		resources Resources
	}{
		"nothing is the floor, which no file replaces": {},
		"the node's default": {
			byDefault: "network-client", network: Network{Allow: mustRules("*:443")},
		},
		"a named profile wins over the default": {byDefault: "container", policy: Policy{Profile: Floor}},
		"grants add up and the nearest scalar wins": {
			policy:    Policy{Profile: "team", Network: Network{Allow: mustRules("a.test")}, Resources: Resources{CPUs: 2}},
			network:   Network{Allow: mustRules("*:443 git.test:22 a.test"), Deny: mustRules("x.test")},
			resources: Resources{CPUs: 2, Memory: 4 * GiB},
		},
		"none drops grants and keeps denies": {
			policy:    Policy{Profile: "team", Network: Network{None: true, Allow: mustRules("a.test")}},
			network:   Network{Allow: mustRules("a.test"), Deny: mustRules("x.test")},
			resources: Resources{CPUs: 4, Memory: 4 * GiB},
		},
	} {
		got, err := Profiles{Dir: dir, Default: c.byDefault}.Resolve(c.policy)
		if err != nil || !reflect.DeepEqual(got.Network, c.network) || got.Resources != c.resources || got.Filesystem.AllowsSetuid() {
			t.Errorf("%s: got %+v, %v; want %+v and %+v", name, got, err, c.network, c.resources)
		}
	}
}

func TestOnlyContainerIsUnrestricted(t *testing.T) {
	for _, name := range bundledNames() {
		p, err := Profiles{}.Resolve(Policy{Profile: name})
		if want := name == "container"; err != nil || p.Network.Unrestricted() != want || p.Filesystem.AllowsSetuid() != want {
			t.Errorf("%s resolves to %+v, %v", name, p, err)
		}
	}
}

func TestResolveRefuses(t *testing.T) {
	dir := writeFiles(t, map[string]string{
		"a.toml": "profile = 'b'", "b.toml": "profile = 'a'", "broken.toml": "\nprofil = 'a'", "paths.toml": "filesystem.read = ['/etc']",
	})
	for name, want := range map[string]string{
		"a": "a -> b -> a", "broken": "broken.toml:2", "paths": "only the launcher mounts", "absent": "the bundled ones are ai-agent",
		"../a": "not a profile name", "solitary": "not enforced",
	} {
		if _, err := (Profiles{Dir: dir}).Resolve(Policy{Profile: name}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got the error %v, want %q", name, err, want)
		}
	}
}
