package credentials

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const envWithServers = `OPENAI_API_KEY=hunter2
DB_PASSWORD=hunter3
PORT=3000
TEAM=acme
# LLM_BASE_URL=https://old.test/v1
LLM_BASE_URL=https://gateway.test/team-a
SEARCH_URL=https://${TEAM}.search.test
DATABASE_URL=postgres://db.test/app
DOCS_URL=https://docs.test
`

// mergeEdit replaces a text in the guest's view of a file, or with an empty from appends a line. It does so with both line endings.
func mergeEdit(t *testing.T, file, onHost, from, to string, wantHeld bool) {
	t.Helper()
	for _, ending := range []string{"\n", "\r\n"} {
		v := volume()
		view := viewOf(v, file, onHost, nil)
		edited := view.Text + to + "\n"
		if from != "" {
			edited = strings.Replace(view.Text, from, to, 1)
		}
		_, err := v.Merge(v.Rule(file), view, strings.ReplaceAll(edited, "\n", ending))
		if errors.Is(err, errRedirected) != wantHeld || !wantHeld && err != nil {
			t.Errorf("%s with %q for %q: %v", file, to, from, err)
		}
	}
}

func TestOrdinaryEditsOfAnEnvFileLand(t *testing.T) {
	for _, line := range []string{
		"DEBUG=1", "export NODE_ENV = production # why", "GREETING='hello there'", `TITLE="My App"`, "MODEL=gpt-4.1", "VERSION=1.2.3", "LOG=app.log", "EMPTY_URL=",
		"API_URL=http://localhost:3001/api", "HOST=0.0.0.0", "DB_HOST=db", "REDIS_URL=redis://redis:6379/0", "V6=http://[::1]:80", "SERVER_PORT=8080", "TRUST_PROXY=true",
		"ORIGINS=http://localhost:3000,http://127.0.0.1:5173", "SELF_URL=http://localhost:${PORT}/a", "BASE_PATH=/app", "LITE_URL=sqlite:///data/app.db", "PRISMA_URL=file:./dev.db",
		"TEST_DB=postgres://app:${DB_PASSWORD}@localhost:5432/test?sslmode=disable", "MAIL_FROM=me@example.com", "DATA_DIR=$HOME/data", "APP_SECRET=made-1", "SALT='a$b'",
		"# see https://docs.example.com", "SIGNING_KEY=\"" + pemKey + "\"", "DJANGO_SETTINGS_MODULE=app.settings", "AWS_REGION=eu-west-1",
	} {
		mergeEdit(t, "/.env", envWithServers, "", line, false)
	}
	for from, to := range map[string]string{
		"PORT=3000": "PORT=3001", "db.test/app": "db.test/other", "https://gateway.test/team-a": "http://localhost:11434/v1", "DOCS_URL=https://docs.test\n": "",
		"DOCS_URL=https://docs.test": `export DOCS_URL="https://docs.test"`, "DATABASE_URL": "# DATABASE_URL",
	} {
		mergeEdit(t, "/.env", envWithServers, from, to, false)
	}
	mergeEdit(t, "/.env", "PORT=3000\n", "", "API_URL=https://new.test", false)
}

func TestAnEditThatRedirectsACredentialIsHeld(t *testing.T) {
	for _, line := range []string{
		"OPENAI_BASE_URL=https://new.test/v1", "export https_proxy='new.test:3128'", "ALL_PROXY=socks5://192.0.2.1", "PGHOST=new.test", "DB_HOST=3221225985", "ANYTHING=new.test",
		"OPENAI_BASE_URL=https://docs.test", "AZURE_RESOURCE_NAME=other", "AWS_REGION=new.test/", "NODE_TLS_REJECT_UNAUTHORIZED=0", "SSL_CERT_FILE=./ca.pem",
		"A_URL=http://localhost@new.test", "A_URL=http://localhost.new.test", `A_URL="http://new.test\\@localhost"`, "A_URL=http:///new.test", "A_URL=http:/new.test", "A_URL=//new.test",
		"A_URL=postgres://localhost/a?host=new.test", "A_URL=http://localhost,http://new.test", "A=new\nB=test\nA_URL=http://${A}.${B}", "A_URL=${UNSET:-https://new.test}",
		"VITE_SHOWN=${OPENAI_API_KEY}", "A_URL=http://localhost/$OPENAI_API_KEY", "A=$(cat x)", "A=1 OPENAI_BASE_URL=x", "'OPENAI_BASE_URL'=x", "OPENAI_BASE_URL: x", `A="open`,
		"LLM_BASE_URL=", "TEAM=other", "# a\u2028OPENAI_BASE_URL=https://new.test",
	} {
		mergeEdit(t, "/.env", envWithServers, "", line, true)
	}
	for from, to := range map[string]string{
		"gateway.test": "new.test", "team-a": "team-b", "https://gateway": "http://gateway", "# LLM": "LLM", "\nLLM": "\n# LLM", "acme": "other", "test/app": "test/app?host=new.test",
	} {
		mergeEdit(t, "/.env", envWithServers, from, to, true)
	}
}

func TestAToolsSettingsGetNoNewServer(t *testing.T) {
	const npmrc, mcp = "registry=https://npm.test/\n_authToken=hunter2\n", `{"url": "https://mcp.test", "env": {"API_KEY": "hunter2"}}`
	for line, held := range map[string]bool{"fund=false": false, "@acme:registry=https://npm.test/": false, "https-proxy=new.test:3128": true, "strict-ssl=false": true, "cafile=ca.pem": true} {
		mergeEdit(t, "/.npmrc", npmrc, "", line, held)
	}
	for member, held := range map[string]bool{`"DEBUG": "1"`: false, `"A": "https:\/\/new.test"`: true, `"HTTPS_PROX\u0059": "new.test:80"`: true} {
		mergeEdit(t, "/.mcp.json", mcp, `"API_KEY"`, member+`, "API_KEY"`, held)
	}
}

func TestAFileThatIsReadWithEnvCannotRedirectIt(t *testing.T) {
	top := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), "env", "-C", top, "sh", "-ec", "git init -q; echo A=1 > .env.production; git add -A").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	if err := os.WriteFile(filepath.Join(top, ".env"), []byte(envWithServers), 0o600); err != nil {
		t.Fatal(err)
	}
	v := NewVolume(Mounted{top}, top, "/src", nil)
	const redirect = "OPENAI_BASE_URL=https://new.test\n"
	for _, c := range []struct {
		file, text string
		held       bool
	}{
		{"/.env.local", redirect, true}, {"/.env.development.local", "LLM_BASE_URL=\n", true}, {"/.env.local", "PORT=1\n", false},
		{"/.env.local", viewOf(v, "/.env", envWithServers, nil).Text, false},
		{"/.env.example", redirect, false}, {"/.env.production", redirect, false}, {"/other/.env.local", redirect, false},
	} {
		if err := v.CheckLayer(c.file, View{}, c.text); (err != nil) != c.held {
			t.Errorf("%s with %q: %v", c.file, c.text, err)
		}
	}
}
