package policy

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

// launch takes annotations without their prefix, and variables, both as NAME=value.
func launch(words string) Launch {
	l := Launch{Annotations: Annotations{}}
	for word := range strings.FieldsSeq(words) {
		switch name, value, _ := strings.Cut(word, "="); {
		case word == "CRI":
			l.CRI = true
		case name == strings.ToUpper(name):
			l.Env = append(l.Env, word)
		default:
			l.Annotations[AnnotationPrefix+name] = value
		}
	}
	return l
}

func testNode(t *testing.T) Node {
	return Node{Path: "config.toml", Profiles: Profiles{writeFiles(t, map[string]string{
		"team.toml":      "profile = 'ai-agent'\ngroups.forge = ['git.test:22']\n[network]\negress_allow = ['@forge']\negress_deny = ['x.test']",
		"untrusted.toml": "[network]\nprofile = 'public'",
		"a.toml":         "profile = 'b'", "b.yaml": "profile: a", "broken.toml": "\nprofil = 'a'", "paths.toml": "filesystem.read = ['/etc']",
		"limits.toml": `
			filesystem = { write = "/srv/work", read = "/srv" }
			network = { egress_allow = ".corp.test", egress_deny = "hr.corp.test", ingress = "8000-8100" }
			secrets.KEY.hosts = ".corp.test"
			devices = { allow = "/dev/sd?", sockets = "x11" }
			resources = { cpus = 2, memory = "1G", timeout = "1h" }`,
	})}}
}

func TestAdmitLaysAnnotationsOverTheirProfile(t *testing.T) {
	solitary, err := Profiles{}.Load("solitary")
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		byDefault, launch string
		want              Policy
	}{
		"nothing is the floor, which no file replaces": {},
		"the node's default":                           {byDefault: "network-client", want: Policy{Network: Network{Allow: mustRules("*:443")}}},
		"a named profile wins over the default":        {byDefault: "container", launch: "profile=untrusted"},
		"grants add up and the nearest scalar wins": {
			launch: "profile=team egress.allow=a.test,@anthropic resources.cpus=2",
			want: Policy{
				Network:   Network{Allow: mustRules("*:443 git.test:22 a.test api.anthropic.com:443"), Deny: mustRules("x.test")},
				Resources: Resources{CPUs: 2, Memory: 4 * GiB},
			},
		},
		"none drops grants and keeps denies": {
			launch: "profile=team network=none egress.allow=a.test",
			want:   Policy{Network: Network{Allow: mustRules("a.test"), Deny: mustRules("x.test")}, Resources: Resources{CPUs: 4, Memory: 4 * GiB}},
		},
		"solitary without a key reaches nothing": {launch: "profile=solitary ANTHROPIC_API_KEY=", want: Policy{Network: Network{Inspect: true, DenyRequests: solitary.Settings.Policy().Network.DenyRequests}}},
	} {
		n := testNode(t)
		n.DefaultProfile = c.byDefault
		if got, err := n.Admit(launch(c.launch)); err != nil || !reflect.DeepEqual(got.Policy, c.want) {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, c.want)
		}
	}
}

func TestOnlyContainerIsUnrestricted(t *testing.T) {
	for _, name := range bundledNames() {
		ss, err := Node{}.profile(name, func(string) bool { return true })
		if p, want := ss.Policy(), name == Unrestricted; err != nil || p.Network.Unrestricted() != want || p.Filesystem.Setuid != want {
			t.Errorf("%s resolves to %+v, %v", name, p, err)
		}
	}
}

func TestSolitaryOpensOnlyTheProvidersWithAKey(t *testing.T) {
	ss, err := Node{}.profile("solitary", func(name string) bool { return name == "CODEX_API_KEY" })
	if got := ss.Values(KeyEgressAllow); err != nil || !slices.Equal(got, []string{"api.openai.com:443"}) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAdmitRefuses(t *testing.T) {
	n := testNode(t)
	n.Ceilings = map[Tier]string{Collaborator: Refuse}
	for words, want := range map[string]string{
		"profile=a":           "a -> b -> a",
		"profile=broken":      "broken.toml:2",
		"profile=paths":       "only the launcher mounts",
		"profile=absent":      "the bundled ones are ai-agent",
		"profile=solitry":     `did you mean "solitary"`,
		"egress.allow=@npm":   "only `agentvm compile`",
		"egress.allow=@gthub": `did you mean "github"`,
		"trust=root":          "not owner, collaborator or untrusted",
		"trust=":              "not owner, collaborator or untrusted",
		"CRI trust=owner":     "the collaborator tier is refused on this node, by trust.collaborator.ceiling in config.toml",
	} {
		if _, err := n.Admit(launch(words)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got the error %v, want %q", words, err, want)
		}
	}
}

func TestNoAnnotationRaisesTheTier(t *testing.T) {
	for _, c := range []struct {
		byDefault Tier
		launch    string
		want      Tier
		bounded   bool
	}{
		{0, "", Owner, false},
		{0, "trust=untrusted", Untrusted, false},
		{0, "CRI", Collaborator, true},
		{0, "CRI trust=owner", Collaborator, true},
		{Owner, "CRI", Owner, false},
		{Owner, "CRI trust=collaborator", Collaborator, true},
		{Untrusted, "trust=owner profile=container", Untrusted, true},
	} {
		got, err := Node{DefaultTier: c.byDefault}.Admit(launch(c.launch))
		if err != nil || got.Tier != c.want || got.BoundsHostPaths != c.bounded || (got.Network.Ceiling == nil) != (c.want == Owner) {
			t.Errorf("%+v: got %+v, %v", c, got, err)
		}
	}
}

func TestCeilingLimits(t *testing.T) {
	n := testNode(t)
	n.Ceilings = map[Tier]string{Collaborator: "limits"}
	ceiling, err := n.Ceiling(Collaborator, func(string) bool { return false })
	if err != nil {
		t.Fatal(err)
	}
	asked, err := load("f", `
		filesystem.setuid = true
		network = { egress_allow = ["a.corp.test", "b.test"], ingress = ["1-8050", "9000"], dns_servers = "192.0.2.1" }
		secrets = { KEY.hosts = ["a.corp.test", "b.test"], OTHER.hosts = "a.corp.test" }
		devices = { allow = ["/dev/sda", "/dev/sd*"], sockets = ["x11", "ssh-agent"] }
		resources = { cpus = 1, memory = "8G" }`)
	if err != nil {
		t.Fatal(err)
	}
	got, cuts := ceiling.Limit(asked)
	want := []string{
		"devices.allow=/dev/sda", "devices.sockets=x11", "env_deny=OTHER", "filesystem.setuid=false", "filesystem.writable_submounts=false",
		"network.egress_allow=a.corp.test", "network.egress_allow=b.test", "network.egress_deny=hr.corp.test", "network.ingress=8000-8050",
		"resources.cpus=1", "resources.memory=1G", "resources.timeout=1h", "secrets.KEY.hosts=a.corp.test",
	}
	if !slices.Equal(lines(got), want) || len(cuts) != 10 {
		t.Errorf("got %q\nwant %q\nwith the cuts %q", lines(got), want, cuts)
	}
	for path, want := range map[string][2]bool{"/srv/work/a": {true, true}, "/srv/worker": {true, false}, "/srv2": {}} {
		if got := [2]bool{ceiling.AllowsHostPath(path, false), ceiling.AllowsHostPath(path, true)}; got != want {
			t.Errorf("%s may be read and written: %v, want %v", path, got, want)
		}
	}
}

func TestCutSecretsAreRemoved(t *testing.T) {
	run, err := Node{}.Admit(launch("CRI trust=untrusted secret.MINE=a.test"))
	if err != nil {
		t.Fatal(err)
	}
	if got := run.Environment([]string{"MINE=1", "GITHUB_TOKEN=2", "PLAIN=3"}); !slices.Equal(got, []string{"PLAIN=3"}) {
		t.Errorf("got %q", got)
	}
}

func TestGroupsAreBounded(t *testing.T) {
	bomb := "network.egress_allow = '@a'\n[groups]\nk = ['x.test']\n"
	for c := 'a'; c < 'k'; c++ {
		bomb += string(c) + " = [" + strings.Repeat("'@"+string(c+1)+"',", 10) + "]\n"
	}
	for text, want := range map[string]string{bomb: "more than", "network.egress_allow = '@a'\ngroups = { a = '@b', b = '@a' }": "holds itself"} {
		ss, err := load("f", text)
		if err == nil {
			_, err = NewGroups(nil).With(ss).Expand(ss)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want %q", err, want)
		}
	}
}
