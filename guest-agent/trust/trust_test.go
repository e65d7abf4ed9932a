package trust

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/gateway/inspect"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newAuthority(t testing.TB) *Authority {
	made, err := inspect.NewAuthority()
	must(t, err)
	a, err := Parse(api.Trust{Authority: made.PEM(), Roots: []byte("# the node's\n")})
	must(t, err)
	return a
}

func FuzzStores(f *testing.F) {
	a, other := newAuthority(f), newAuthority(f)
	for _, seed := range [][]byte{nil, other.Authority, []byte("no newline"), []byte("\x30\x82\x00PKCS12"), []byte(jksHeader), keystoreOf(other.Authority).encode()} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, store []byte) {
		once := a.addTo(store)
		if !bytes.Equal(a.addTo(once), once) {
			t.Error("the authority is added twice")
		}
		if after := a.removeFrom(once); bytes.Contains(after, a.der) || bytes.Contains(after, a.Authority) {
			t.Error("the authority stays")
		}
	})
}

func TestRemovingRestoresAStore(t *testing.T) {
	a, other := newAuthority(t), newAuthority(t)
	for _, store := range [][]byte{other.Authority, keystoreOf(other.Authority).encode()} {
		if with := a.addTo(store); len(with) <= len(store) || !bytes.Equal(a.removeFrom(with), store) {
			t.Errorf("%q became %q", store, with)
		}
	}
}

func TestVariablesKeepWhatTheyNamed(t *testing.T) {
	c := Container{Authority: newAuthority(t), Root: t.TempDir()}
	must(t, os.Mkdir(c.Root+"/dev", 0o755))
	must(t, os.WriteFile(c.Root+"/own.pem", []byte("# own"), 0o644))
	process := specs.Process{Cwd: "/", Env: []string{"A=1", "PIP_CERT=own.pem", "JAVA_TOOL_OPTIONS=-Xmx1g"}}
	must(t, c.Provide(SetVariables(&process)))
	value := func(name string) string {
		return process.Env[slices.IndexFunc(process.Env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })][len(name)+1:]
	}
	for name, before := range map[string]string{"PIP_CERT": "# own\n", "SSL_CERT_FILE": "# the node's\n", "DENO_CERT": ""} {
		if got, _ := os.ReadFile(c.Root + value(name)); string(got) != before+string(c.Authority.Authority) {
			t.Errorf("%s has %q", name, got)
		}
	}
	if java := value(javaVariable); value("A") != "1" || !strings.HasSuffix(java, ".jks -Xmx1g") {
		t.Errorf("the variables are %q", process.Env)
	}
}

func TestNSSIsConfiguredOnce(t *testing.T) {
	home := t.TempDir()
	config := filepath.Join(home, newerUserNSSDir, "pkcs11.txt")
	must(t, os.MkdirAll(filepath.Dir(config), 0o700))
	must(t, os.WriteFile(config, []byte("name=own\n"), 0o600))
	for range 2 {
		must(t, ConfigureNSS(home, os.Getuid(), os.Getgid()))
	}
	if got, _ := os.ReadFile(config); string(got) != "name=own\n"+nssModule {
		t.Errorf("the configuration is %q", got)
	}
}
