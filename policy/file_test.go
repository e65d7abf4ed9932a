package policy

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
)

// samples say the same in each format.
var samples = map[string]string{
	"f.toml": `profile = "ai-agent"
env.MODE = " a "

[filesystem]
write = ["."]

[mounts]
"/in/side.d" = { source = "~/data", read-only = true }

[network]
profile = "public, private"
egress_allow = ["api.test", { host = "*", port = 443 }]

[[network.egress-deny]]
host = "2001:db8::1"
port = "*"

[secrets.KEY]
hosts = "api.test"

[resources]
cpus = 4
memory = "1.5G"
timeout = "1d12h"
`,
	"f.yaml": `profile: ai-agent
env: {MODE: " a "}
filesystem:
  write: [.]
  deny:
mounts:
  /in/side.d: {source: ~/data, read_only: true}
network:
  profile: public, private
  egress-allow:
    - &api api.test
    - {host: "*", port: 443}
  egress_deny: ["[2001:db8::1]:*"]
secrets: {KEY: {hosts: [*api]}}
resources:
  <<: {cpus: 4, memory: 1G}
  memory: 1.5G
  timeout: 1d12h
`,
	"f.json": `{
  "$schema": "x", // a comment
  "profile": "ai-agent", "env": {"MODE": " a "},
  "filesystem": {"write": [".",]},
  "mounts": {"/in/side.d": {"source": "~/data", "read_only": true}},
  /* another */
  "network": {"profile": "public, private", "egress-allow": ["api.test", {"host": "*", "port": 443}], "egress_deny": "[2001:db8::1]:*"},
  "secrets": {"KEY": {"hosts": ["api.test"]}},
  "resources": {"cpus": 4, "memory": "1.5G", "timeout": "1d12h",},
} // the end`,
}

var testContext = Context{Dir: "/p[1]", Getenv: func(name string) string {
	return map[string]string{"HOME": "/home/u", "PWD": "/cwd", "STAR": "/a*", "HOST": "Corp.test"}[name]
}}

func load(name, text string) (Settings, error) {
	ss, err := Parse(Source{Place: name}, []byte(text))
	if err != nil {
		return nil, err
	}
	return ss.Expand(testContext)
}

func TestParse(t *testing.T) {
	want := []string{
		"env.MODE= a ", "filesystem.write=/p[1]", "mounts./in/side.d=/home/u/data read-only",
		"network.egress_allow=*:443", "network.egress_allow=api.test", "network.egress_deny=[2001:db8::1]:*",
		"network.profile=private", "network.profile=public", "profile=ai-agent",
		"resources.cpus=4", "resources.memory=1536M", "resources.timeout=36h", "secrets.KEY.hosts=api.test",
	}
	for name, sample := range samples {
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
		if err != nil {
			t.Fatal(err)
		}
		for variant, text := range map[string]string{
			"clean":           sample,
			"CRLF":            strings.ReplaceAll(sample, "\n", "\r\n"),
			"BOM":             "\ufeff" + sample,
			"UTF-16":          utf16,
			"case and spaces": strings.NewReplacer(`"ai-agent"`, `" AI-Agent "`, "api.test", " API.test ", "public", "Public", "1.5G", "1.5 gib", "1d12h", "1D 12H").Replace(sample),
		} {
			if got, err := load(name, text); err != nil || !slices.Equal(lines(got), want) {
				t.Errorf("%s, %s: got %q, %v; want %q", name, variant, lines(got), err, want)
			}
		}
	}
}

func TestExpand(t *testing.T) {
	for text, want := range map[string]string{
		`filesystem.read = "~"`:                "/home/u",
		`filesystem.read = "${PWD}/../x/"`:     "/x",
		`filesystem.read = "./$${PWD}"`:        "/p[1]/${PWD}",
		`filesystem.deny = "s/"`:               `/p\[1]/s`,
		`filesystem.deny = "**/.env"`:          "**/.env",
		`filesystem.deny = "${STAR}/*.pem"`:    `/a\*/*.pem`,
		`network.egress_allow = "${HOST}:22"`:  "corp.test:22",
		`env.A = "~ ${HOST} $HOST"`:            "~ Corp.test $HOST",
		`hooks.start = "echo ${UNSET}"`:        "echo ${UNSET}",
		`applies_to = "bin/agent"`:             "/p[1]/bin/agent",
		`devices.sockets = "SSH-Agent"`:        "ssh-agent",
		`network.dns_servers = "2001:db8::53"`: "[2001:db8::53]:53",
		`resources.timeout = "90s"`:            "90s",
		`resources.timeout = "168h"`:           "7d",
		`filesystem.read = "${UNSET}/x"`:       `f:1: filesystem.read: the variable "UNSET" is not set`,
		`filesystem.read = "${HOME"`:           "f:1: filesystem.read: a ${ is not closed",
		`filesystem.deny = "$HOME/.ssh"`:       `f:1: filesystem.deny: "$HOME/.ssh": write a variable as ${NAME}, or ./ before a name that starts with $`,
		`filesystem.deny = "~root/.ssh"`:       `f:1: filesystem.deny: "~root/.ssh": only ~ and ~/ expand; write ./ before a name that starts with ~`,
		`network.egress_allow = "${PWD}"`:      `f:1: network.egress_allow: egress rule "/cwd": not a name, an address or a CIDR`,
	} {
		ss, err := load("f", text)
		got := fmt.Sprint(err)
		if err == nil {
			got = ss[0].Value
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestOtherFormatsNameTheMistake(t *testing.T) {
	bomb := "a: &a [1, 1, 1, 1, 1, 1, 1, 1, 1]\n"
	for c := 'b'; c < 'm'; c++ {
		bomb += fmt.Sprintf("%c: &%[1]c [%s]\n", c, strings.Repeat("*"+string(c-1)+",", 9))
	}
	for _, c := range []struct{ name, text, want string }{
		{"f.yaml", "network:\n  egres-allow: []", `f.yaml:2: unknown key "egres-allow" in [network]; did you mean "egress_allow"?`},
		{"f.yaml", "network:\n  egress_deny:\n    - a.test\n    - a..test", "f.yaml:4: network.egress_deny"},
		{"f.yaml", "network:\n  egress_deny: [a.test]\n  egress-deny: []", "f.yaml:3: network.egress_deny is given twice"},
		{"f.yaml", "profile: a\nprofile: b", `f.yaml:2: "profile" is given twice`},
		{"f.yaml", "network:\n  egress_deny: [*.a.test]", "needs quotes"},
		{"f.yaml", "filesystem:\n  deny: [!secrets ]", "needs quotes"},
		{"f.yaml", "profile: a\n---\nprofile: b", "f.yaml:2: a second document"},
		{"f.yaml", "profile:", "f.yaml:1: profile: expected a string"},
		{"f.yaml", "filesystem: {write: ~}", "a bare ~ is ambiguous"},
		{"f.yaml", "ports: [" + strings.Repeat("80,", 1001) + "]", "more than 1000 mounts"},
		{"f.yaml", "filesystem: {deny: " + strings.Repeat("a/", 200) + "}", "128 parts"},
		{"f.yaml", "- a", "must hold keys"},
		{"f.yaml", "a: &a [*a]", "nested more than"},
		{"f.yaml", bomb, "with aliases expanded"},
		{"f.json", "{\n\"netwrk\": {}}", `f.json:2: unknown key "netwrk"; did you mean "network"?`},
		{"f.json", "{\n\n'profile': 1}", "f.json:3: invalid"},
		{"f.json", `{"network": {}, "network": {}}`, "network is given twice"},
		{"f.json", strings.Repeat("[", 500_000), "opening brackets"},
		{"f.json", strings.Repeat("[", 100) + strings.Repeat("]", 100), "nested more than"},
	} {
		if _, err := load(c.name, c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60q: got the error %.200v, want %q", c.text, err, c.want)
		}
	}
}

func TestParseNamesTheMistake(t *testing.T) {
	for text, want := range map[string]string{
		"\n[network]\negres_allow = []":                 `f:3: unknown key "egres_allow" in [network]; did you mean "egress_allow"?`,
		"[network]\negress_deny = []\nEGRESS_DENY = []": `f:3: unknown key "EGRESS_DENY" in [network]; did you mean "egress_deny"?`,
		"[netwerk]":                                            `f:1: unknown key "netwerk"; did you mean "network"?`,
		"egress_allow = []":                                    `f:1: unknown key "egress_allow"; it belongs in [network]`,
		`"network.egress_allow" = []`:                          `f:1: unknown key "network.egress_allow"`,
		"\nnetwork = { egres_allow = [] }":                     `f:2: unknown key "egres_allow" in [network]`,
		"network = 'none'":                                     "f:1: network must be a table",
		"[network]\negress_allow = ['a/b']":                    `f:2: network.egress_allow: egress rule "a/b"`,
		"[network]\negress_allow = [{ host = '*', prot = 1 }]": `f:2: network.egress_allow: unknown key "prot"`,
		"[network]\negress_allow = [{ port = 1 }]":             "a rule needs a host",
		"[network]\negress_deny = []\negress_deny = []":        "egress_deny",
		"[network]\nprofile = 'none, public'":                  "none cannot be combined with public",
		"[filesystem]\ndeny = ['[a']":                          "not a valid glob",
		"[filesystem]\ndeny = ['*.{key,pem}']":                 "one by one",
		"[secrets.KEY]\nhost = ['a.test']":                     `f:2: unknown key "host" in [secrets.KEY]; did you mean "hosts"?`,
		"[network]\ndeny = []":                                 `did you mean "egress_deny"?`,
		"[trust]\ndefault = 'owner'":                           `f:1: "trust" is a security setting, which is read only from the node config, /etc/agentvm/config.toml`,
		"accelerator = 'tcg'":                                  "only from the node config",
		"dry-run = true":                                       "only a flag",
		"resources.timeout = 90":                               "not a duration",
		"mounts.relative = '.'":                                "not an absolute path",
		"devices.allow = ['/etc/passwd']":                      "not a path in /dev",
		"image = '--privileged'":                               "not an image reference",
		"profil = 1\n\nimag = 1":                               "?\nf:3: unknown key",
		"[resources]\nmemory = 512":                            `f:2: resources.memory: "512" is not a size with a unit`,
		"[resources]\nmemory = '1M'":                           "not between 128M and 1T",
		"[resources]\ncpus = 1.5":                              "not a whole number",
		"profile = ['a', 'b']":                                 "takes one value, not 2",
		"\n\nprofile = untrusted":                              "f:3: ",
		strings.Repeat("#", 2<<20):                             "larger than the limit",
		strings.Repeat("a.", 100_000) + "a = 1":                "nested more than",
		"a = " + strings.Repeat("[", 500_000):                  "f:1: ",
		"[network]\negress_allow = [[[" + `"a.test"` + "]]]":   "expected a string",
	} {
		if _, err := load("f", text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got the error %.200v, want %q", text, err, want)
		}
	}
}

// An agent can write a project's files.
func FuzzParse(f *testing.F) {
	for name, sample := range samples {
		f.Add(name, sample)
	}
	f.Fuzz(func(t *testing.T, name, text string) {
		if ss, err := load(name, text); err == nil {
			checkRoundTrip(t, ss)
		}
	})
}

func TestJSONSchema(t *testing.T) {
	text, err := JSONSchema()
	if err != nil {
		t.Fatal(err)
	}
	const published = "../docs/agentvm.schema.json"
	if old, err := os.ReadFile(published); err != nil || !bytes.Equal(old, text) {
		t.Fatalf("%s is not what `agentvm config schema` prints (%v)", published, err)
	}
	schema, err := jsonschema.NewCompiler().Compile(published)
	if err != nil {
		t.Fatal(err)
	}
	validate := func(text string, unmarshal func([]byte, any) error) error {
		var value map[string]any
		if err := unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		return schema.Validate(value)
	}
	problems := errors.Join(validate(samples["f.toml"], toml.Unmarshal), validate(samples["f.yaml"], yaml.Unmarshal)) // independent: two samples
	for _, name := range bundledNames() {
		p, err := Profiles{}.Load(name)
		problems = errors.Join(problems, err, validate(string(p.Text), toml.Unmarshal)) // independent: both only check
	}
	if problems != nil {
		t.Error(problems)
	}
	for _, text := range []string{"netwrk = {}", "resources.memory = 8", "resources.timeout = 'soon'", "secrets.K.host = 'a'", "network.egress_allow = [{ port = 1 }]"} {
		if validate(text, toml.Unmarshal) == nil {
			t.Errorf("the schema allows %s", text)
		}
	}
}

func writeFiles(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(files[name]), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}
