package policy

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const sample = `profile = "ai-agent"

[filesystem]
write = ["."]

[network]
profile = "public, private"
egress_allow = ["api.test", { host = "*", port = 443 }, { host = "2001:db8::1", port = "*" }]
egress_deny = [
  "gist.test",
]

[resources]
cpus = 4
memory = "1.5G"
`

func TestParse(t *testing.T) {
	want := Policy{
		Profile:    "ai-agent",
		Filesystem: Filesystem{Write: []string{"."}},
		Network:    Network{Classes: []Class{Public, Private}, Allow: mustRules("api.test *:443 [2001:db8::1]:*"), Deny: mustRules("gist.test")},
		Resources:  Resources{CPUs: 4, Memory: 1536 * MiB},
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean":           sample,
		"CRLF":            strings.ReplaceAll(sample, "\n", "\r\n"),
		"BOM":             "\ufeff" + sample,
		"UTF-16":          utf16,
		"case and spaces": strings.NewReplacer(`"ai-agent"`, `" AI-Agent "`, "api.test", " API.test ", "public", "Public", "1.5G", "1.5 gib").Replace(sample),
	} {
		if got, err := Parse(FileName, []byte(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, want)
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
		"[network]\negress_allow = ['a b']":                    `f:2: network.egress_allow: egress rule "a b"`,
		"[network]\negress_allow = [{ host = '*', prot = 1 }]": `f:2: network.egress_allow: unknown key "prot"`,
		"[network]\negress_allow = [{ port = 1 }]":             "a rule needs a host",
		"[network]\negress_deny = []\negress_deny = []":        "egress_deny",
		"[network]\nprofile = 'none, public'":                  "none cannot be combined with public",
		"[filesystem]\ndeny = ['.env']":                        "f:2: filesystem.deny: not enforced",
		"[secrets.KEY]\nhosts = ['a.test']":                    "f:1: secrets: not enforced",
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
		if _, err := Parse("f", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got the error %.200v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample))
	f.Fuzz(func(t *testing.T, data []byte) {
		if p, err := Parse("f", data); err == nil {
			checkRoundTrip(t, p)
		}
	})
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

func TestMounts(t *testing.T) {
	dir := writeFiles(t, map[string]string{"project/src/f": "", "home/notes": "", "data/out/f": "", "cwd/f": ""})
	t.Setenv("HOME", dir+"/home")
	t.Setenv("DATA", dir+"/data")
	t.Chdir(dir + "/cwd")
	file := func(read, write []string) File {
		return File{Path: dir + "/project/agentvm.toml", Policy: Policy{Filesystem: Filesystem{Read: read, Write: write}}}
	}
	got, err := file([]string{".", "src", "~/notes", "${DATA}"}, []string{"./", "${DATA}/out", "${PWD}"}).Mounts()
	want := []Mount{{dir + "/cwd", true}, {dir + "/data", false}, {dir + "/data/out", true}, {dir + "/home/notes", false}, {dir + "/project", true}}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}

	t.Chdir(dir + "/home")
	for path, want := range map[string]string{
		"${UNSET_IN_TEST}/x": `"UNSET_IN_TEST" is not set`, "absent": "no such file", "/": "root directory", "${PWD}": "whole home directory",
	} {
		if _, err := file(nil, []string{path}).Mounts(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got the error %v, want %q", path, err, want)
		}
	}
}
