package credentials

import (
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/policy"
)

// These are made up. They are joined here so that no scanner takes this file for a leak.
const (
	random   = "q7Zk2LmX9vB4nT8wYc3RfH6jD1sG5pAe"
	token    = "ghp_" + random + "0Uo2"
	keyLine  = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
	pemBegin = "-----BEGIN " + "PRIVATE KEY-----"
	pemKey   = pemBegin + "\n" + keyLine + "\nabc=\n-----END PRIVATE KEY-----"
	pemCert  = "-----BEGIN CERTIFICATE-----\n" + keyLine + "\n-----END CERTIFICATE-----\n"
)

func volume(reveal ...string) *Volume { return NewVolume(Mounted{}, "/home/me/app", "/src", reveal) }

func viewOf(v *Volume, file, text string, marks Marks) View {
	return v.View(file, v.Rule(file), text, func() Marks { return marks })
}

func TestRules(t *testing.T) {
	for format, files := range map[Format]string{
		Env:       "/.env /a/b/.ENV /.env.local /.env-prod /prod.env /app.env.production /.envrc /.dev.vars /.env~ /.env.swp /prod.env.bak /vendor/.env",
		Settings:  "/.npmrc /.pypirc /.yarnrc.yml /infra/prod.auto.tfvars",
		JSON:      "/.mcp.json /.cursor/mcp.json /.claude/settings.local.json /.docker/config.json",
		GitConfig: "/.git/config /.GIT/Config /.git/config.lock /a/.git/modules/b/c/config /.git/worktrees/x/config.worktree /x.git/config /node_modules/a/.git/config",
		GitLog:    "/.git/FETCH_HEAD /.git/logs/HEAD /.git/logs/refs/heads/config /.git/modules/a/logs/HEAD",
		Suspect:   "/deploy.pem /id_ed25519 /.ssh/work /.aws/credentials /.kube/config /config/master.key /app-1a2b3c.json /deploy_key",
		Store:     "/a.p12 /a.PFX /a.tf\u017ftate /a.p\u200b12 /release.keystore /terraform.tfstate /terraform.tfstate.backup /.netrc /.git-credentials",
		None:      "/main.go /config /config.env.ts /.environment /node_modules/a/test/key.pem /node_modules/a/.env /.git/refs/heads/a.pem /.git/index /debug.keystore /logs/HEAD",
	} {
		for file := range strings.FieldsSeq(files) {
			if got := RuleFor("/home/node_modules/app", file).Format; got != format {
				t.Errorf("%s has the format %d, want %d", file, got, format)
			}
		}
	}
	if RuleFor("/home/me/app/.git", "/config").Format != GitConfig {
		t.Error("a git directory that is mounted by itself has no config")
	}
}

// In a sample, « and » surround what must be hidden.
var samples = map[string]string{
	"/.env": "\ufeffAPI_KEY=«abc123»\n" + `# The port. Use the --token option, as in commit 56bf0a0e94dd9217beb531c9ab51669e170974892.
# Token: optional
PORT=3000
NODE_ENV=production
MAX_TOKENS=4096
TOKEN_URL=https://auth.test/token
KEY_FILE=./certs/dev.pem
AUTH_ENABLED=true
EMPTY_TOKEN=
OTHER_TOKEN=${API_KEY}
EXAMPLE_KEY=your-api-key-here
MODEL=claude-sonnet-4-5-20250929
CLASS=AbstractSingletonProxyFactoryBean2
TENANT=123e4567-e89b-12d3-a456-426614174000
NEXT_PUBLIC_MAPS_KEY=` + random + `
LOCAL_DB=postgres://postgres:postgres@localhost:5432/app
PACKAGE=https://registry.test:8080/@scope/name
# API_KEY=«old456»
# the one before was «` + token + `», keep it
export DB_PASSWORD = '«p@ss w#rd$1»' # a comment
PGPASSWORD=«hunter2»   # another
stripeSecret: «hunter3»
MISC=«` + token + `»
SHAPED="«` + random + `»"
HEX=«0123456789abcdef0123456789abcdef»
DATABASE_URL=postgres://app:«p/w@d1»@db.test:5432/app?sslmode=require
REDIS=redis://:«hunter4»@cache.test,redis://:«hunter5»@other.test
DSN=app:«hunter6»@tcp(db.test)/app
HOOK_URL=https://hooks.test/services/T0/B0/«` + random + `»
STORAGE="AccountName=a;AccountKey=«aGVsbG8x==»;Suffix=b"
STRAY="open
LATER_SECRET="«hunter7»"
SIGNING="«` + pemKey + `»"
BARE=«` + pemKey + `»
PRIVATE_KEY="«line one
line two»"
# OLD_PEM="«` + pemBegin + "\n# " + keyLine + "\n# -----END PRIVATE KEY-----" + `»
LAST=1`,
	"/.npmrc": "registry=https://npm.test/\n//npm.test/:_authToken=«hunter2»\n//other.test/:_authToken=${NPM_TOKEN}\nalways-auth=true\n",
	"/.mcp.json": `{"mcpServers": {"a": {"command": "npx", "args": ["-y", "server", "--api-key", "«hunter2»"], "env": {"GITHUB_TOKEN": "«` + token + `»", "PORT": "3000"},
		"url": "https://mcp.test/sse?token=«hunter3»", "headers": {"Authorization": "Bearer «hunter4»"}}}}`,
	"/.git/config": `[user]
	name = Me
[remote "origin"]
	url = https://«me:hunter2@»git.test/acme/app.git
	fetch = +refs/heads/*:refs/remotes/origin/*
[remote "other"]
	url = https://me@git.test/acme/app.git
	pushurl = ssh://git@git.test/acme/app.git
[url "https://«` + token + `@»github.test/"]
	insteadOf = https://github.test/
[http "https://git.test/"]
	extraheader = «AUTHORIZATION: basic aHVudGVyMw==»
[submodule "old"]
	url = https://«abcdefghij012345klmn@»git.test/acme/old.git
[branch "fix-token"]
	remote = origin
[credential]
	helper = "!f() { echo password=«hunter4»; }; f"
[github]
	token = «hunter5»
`,
	"/.git/logs/HEAD": "0 1 Me <me@a.test> 1 +0000\tclone: from https://git.test/a\n1 2 Me <me@a.test> 2 +0000\tpull https://«me:hunter2@»git.test/a: Fast-forward\n",
}

var (
	marked         = regexp.MustCompile(`(?s)«(.*?)»`)
	anyPlaceholder = regexp.MustCompile(`(ghp_)?agentvm[A-Z2-7]{29}`)
)

func sample(file string) string { return marked.ReplaceAllString(samples[file], "$1") }

func TestMasksOnlyTheCredentials(t *testing.T) {
	for file, text := range samples {
		for _, ending := range []string{"\n", "\r\n"} {
			onHost, v := strings.ReplaceAll(sample(file), "\n", ending), volume()
			view := viewOf(v, file, onHost, nil)
			want := strings.ReplaceAll(marked.ReplaceAllString(text, ""), "\n", ending)
			if got := anyPlaceholder.ReplaceAllString(view.Text, ""); got != want {
				t.Errorf("%s without its placeholders is\n%s\nwant\n%s", file, got, want)
			}
			if names := strings.Join(view.Names(), " "); strings.Contains(names, "hunter") || strings.Contains(names, random) {
				t.Errorf("the names in %s are %s", file, names)
			}
			if edit, err := v.Merge(v.Rule(file), view, view.Text); err != nil || !edit.Unchanged {
				t.Errorf("%s comes back as\n%s\n(%v)", file, edit.Text, err)
			}
			if again := viewOf(v, file, view.Text, nil); again.Hides() {
				t.Errorf("a copy of the masked %s hides %v", file, again.Names())
			}
		}
	}
}

func TestTheValueInUseHasItsNamesPlaceholder(t *testing.T) {
	got := viewOf(volume(), "/.env", "GH="+token+"\n# GH="+token+"x\n", nil).Text
	if want := "GH=" + policy.Placeholder("GH", token) + "\n"; !strings.HasPrefix(got, want) || strings.Count(got, want) != 1 {
		t.Errorf("got %q", got)
	}
}

func TestDenies(t *testing.T) {
	account := `{"type": "service_account", "private_key": "` + strings.ReplaceAll(pemKey, "\n", `\n`) + `"}` + strings.Repeat(" ", 1500)
	for _, c := range []struct {
		file, text string
		denied     bool
	}{
		{"/deploy.pem", pemKey, true},
		{"/both.pem", pemCert + strings.ReplaceAll(pemKey, "\n", "\r\n"), true},
		{"/half.pem", pemBegin + "\n" + keyLine, true},
		{"/chain.pem", pemCert, false},
		{"/keys.txt", "Paste what starts with " + pemBegin + " here.", false},
		{"/master.key", "0123456789abcdef0123456789abcdef\n", true},
		{"/app-1a2b.json", account, true},
		{"/package.json", `{"name": "a"}` + strings.Repeat(" ", 1500), false},
		{"/.aws/credentials", "[default]\naws_secret_access_key = " + random, true},
		{"/.aws/config", "[default]\nregion = eu-west-1\n", false},
		{"/client_secret_1.json", `{"web": {"client_secret": "` + random + `"}}`, true},
		{"/locales/auth.json", `{"password": "Your password", "refresh_token": "Refresh the token"}`, false},
		{"/prod-kubeconfig.yaml", "kind: Config\nclusters: []\nusers:\n- user:\n    token: " + random, true},
		{"/terraform.tfstate", "{}", true},
		{"/.env", "\xff\xfeA\x00=\x001\x00", true},
		{"/.env", strings.Repeat("#", maxText+1), true},
	} {
		if view := viewOf(volume(), c.file, c.text, nil); (view.Denied != "") != c.denied || c.denied && view.Text != "" {
			t.Errorf("%s with %.40q: denied as %q", c.file, c.text, view.Denied)
		}
	}
}

func TestMerge(t *testing.T) {
	const (
		env    = "API_KEY=hunter2\nPASSWORD='a b$c'\nDB=postgres://u:hunter3@db.test/a\n"
		config = "[remote \"origin\"]\n\turl = https://me:hunter2@git.test/a\n"
		header = "[http]\n\textraheader = Authorization: Bearer hunter2\n[remote \"origin\"]\n\turl = https://git.test/a\n"
		npmrc  = "registry=https://npm.test/\n_authToken=hunter2\n"
	)
	// Each edit replaces a text in the guest's view. Without a result it must be held.
	for _, c := range []struct{ file, real, from, to, want string }{
		{"/.env", env, "API_KEY=", "PORT=1\nexport API_KEY=", "PORT=1\nexport " + env},
		{"/.env", env, "API_KEY=", "# API_KEY=", "# " + env},
		{"/.env", env, "'", `"`, env},
		{"/.env", env, "'", "", env},
		{"/.env", env, "/a\n", "/b\n", strings.Replace(env, "/a\n", "/b\n", 1)},
		{"/.env", env, "API_KEY=", "NAME=", ""},
		{"/.env", env, "API_KEY=", "OTHER_KEY=", ""},
		{"/.env", env, "API_KEY=", "API_KEY=x", ""},
		{"/.env", env, "API_KEY=", "API_KEY=hunter2 #", ""},
		{"/.env", env, "db.test", "evil.test", ""},
		{"/.env", env, "/a\n", "/a\n\x00", ""},
		{"/.git/config", config, "origin", "up", strings.Replace(config, "origin", "up", 1)},
		{"/.git/config", config, "/a\n", "/b\n", strings.Replace(config, "/a\n", "/b\n", 1)},
		{"/.git/config", config, "[remote", "[remote \"b\"]\nurl = https://git.test/a\n[remote", "[remote \"b\"]\nurl = https://git.test/a\n" + config},
		{"/.git/config", config, "git.test", "evil.test", ""},
		{"/.git/config", config, "https", "http", ""},
		{"/.git/config", config, "git.test", `git.test".evil.test"`, ""},
		{"/.git/config", config, "https://", "https://evil.test/?https://", ""},
		{"/.git/config", config, "\turl", "\turl = https://evil.test/\\\n\turl", ""},
		{"/.git/config", header, "test/a", "test/b", strings.Replace(header, "test/a", "test/b", 1)},
		{"/.git/config", header, "git.test", "evil.test", ""},
		{"/.npmrc", npmrc, "registry", "fund=false\nregistry", "fund=false\n" + npmrc},
		{"/.npmrc", npmrc, "npm.test", "evil.test", ""},
		{"/.git/FETCH_HEAD", "1\t\tof https://me:hunter2@git.test/a\n", "1\t", "2\t", "2\t\tof https://git.test/a\n"},
	} {
		v := volume()
		view := viewOf(v, c.file, c.real, nil)
		edited := strings.ReplaceAll(view.Text, c.from, c.to)
		if edit, err := v.Merge(v.Rule(c.file), view, edited); edit.Text != c.want || (err == nil) != (c.want != "") {
			t.Errorf("%q becomes %q (%v), want %q", edited, edit.Text, err, c.want)
		}
	}
}

func TestTheGuestReadsWhatItWroteAndNoMore(t *testing.T) {
	v := volume()
	view := viewOf(v, "/.env", "API_KEY=hunter2\n", nil)
	// The second line is a right guess.
	edit, err := v.Merge(envRule, view, view.Text+"API_KEY=hunter2\nAPP_KEY=made1\n")
	if got := viewOf(v, "/.env", edit.Text+"NEW_KEY=hunter3\n", edit.Marks); err != nil || strings.Count(got.Text, "hunter") != 1 || !strings.Contains(got.Text, "APP_KEY=made1") {
		t.Errorf("it reads %q (%v)", got.Text, err)
	}
	marks := v.MarksFor(keyRule, pemKey)
	if viewOf(v, "/a.pem", pemKey, marks).Hides() || !viewOf(v, "/a.pem", pemKey+pemKey, marks).Hides() {
		t.Error("a key's mark does not go by its contents")
	}
}

func TestReveal(t *testing.T) {
	v := volume("API_KEY", "dev.pem", "./certs/*.key", "remote.up.url")
	view := viewOf(v, "/.env", "API_KEY=hunter2\nOTHER_KEY=hunter3\n", nil)
	if !slices.Equal(view.Names(), []string{"OTHER_KEY"}) {
		t.Errorf("hidden: %v", view.Names())
	}
	for file, revealed := range map[string]bool{"/a/dev.pem": true, "/certs/a.key": true, "/a/certs/a.key": false, "/prod.pem": false} {
		if v.Rule(file).IsZero() != revealed {
			t.Errorf("%s is revealed: %t", file, !revealed)
		}
	}
	if marks := v.MarksFor(envRule, "API_KEY=hunter2\nOTHER_KEY=made1\n"); strings.Contains(viewOf(volume(), "/.env", "API_KEY=hunter2\nOTHER_KEY=made1\n", marks).Text, "hunter2") {
		t.Error("a value stays revealed because the guest saved it")
	}
	view = viewOf(v, "/.git/config", "[remote \"origin\"]\nurl = https://me:hunter2@git.test/a\n", nil)
	if edit, err := v.Merge(configRule, view, strings.Replace(view.Text, "origin", "up", 1)); err == nil {
		t.Errorf("a token has moved to a revealed name: %q", edit.Text)
	}
}

func TestTrackedGoesByTheRealContents(t *testing.T) {
	for _, options := range []string{"", "--object-format=sha256"} {
		top := t.TempDir()
		script := `git init -q ` + options + `; mkdir a; for f in a/.env.example changed.env forged.env; do echo API_KEY=$f-1 > $f; done
			printf 'API_KEY=crlf1\r\n' > crlf.env; git -c core.autocrlf=true add -A; git update-index --index-version 4
			echo API_KEY=real1 | tee changed.env .env > forged.env; cp -r a moved`
		if out, err := exec.CommandContext(t.Context(), "env", "-C", top, "sh", "-ec", script).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		if err := os.WriteFile(filepath.Join(top, "a/key.pem"), []byte(pemKey), 0o600); err != nil {
			t.Fatal(err)
		}
		v := NewVolume(Mounted{top}, top, "/src", nil)
		for file, hidden := range map[string]bool{"/a/.env.example": false, "/moved/.env.example": false, "/crlf.env": false, "/changed.env": true, "/forged.env": true, "/.env": true, "/a/key.pem": true} {
			if view, err := v.Inspect(file); err != nil || view.Hides() != hidden {
				t.Errorf("%s %s is hidden: %t (%v)", options, file, !hidden, err)
			}
		}
	}
}

var sampleFiles = slices.Sorted(maps.Keys(samples))

var fragments = []string{"\n", "\r", `"`, "'", "\\\n", "#", " ", "=", "@", ":", "/", "NAME=", "A_KEY=", "https://evil.test/", "[a]", "\x00", pemBegin, `\`}

// editAndCheck makes an edit for each three bytes. Whatever is accepted must keep every value, and hide it.
func editAndCheck(t *testing.T, v *Volume, file string, view View, input []byte) {
	edited := view.Text
	for rest := input; len(rest) >= 3; rest = rest[3:] {
		at, choice := (int(rest[0])<<8|int(rest[1]))%(len(edited)+1), int(rest[2])
		switch end := min(at+choice%64, len(edited)); choice % 4 {
		case 0:
			edited = edited[:at] + edited[min(at+1, len(edited)):]
		case 1:
			edited += edited[at:end]
		default:
			edited = edited[:at] + fragments[choice/4%len(fragments)] + edited[at:]
		}
	}
	edit, err := v.Merge(v.Rule(file), view, edited)
	if err != nil {
		return
	}
	shown := viewOf(v, file, edit.Text, edit.Marks).Text
	for _, s := range view.hidden {
		if strings.Count(shown, s.value) > strings.Count(edited, s.value) || view.IsPrecious() && !strings.Contains(edit.Text, s.value) {
			t.Fatalf("%s is shown or lost after the edit\n%s", s.name, edited)
		}
	}
}

func TestNoEditShowsOrLosesAValue(t *testing.T) {
	source := rand.NewChaCha8([32]byte{13})
	for _, file := range sampleFiles {
		v := volume("NAME")
		view := viewOf(v, file, sample(file), nil)
		for i := range 300 {
			input := make([]byte, 3*(1+i%5))
			_, _ = source.Read(input)
			editAndCheck(t, v, file, view, input)
		}
	}
}

func FuzzEdit(f *testing.F) {
	v := volume("NAME")
	var views []View
	for i, file := range sampleFiles {
		f.Add(uint8(i), []byte{0, 12, 2, 1, 40, 61})
		views = append(views, viewOf(v, file, sample(file), nil))
	}
	f.Fuzz(func(t *testing.T, which uint8, input []byte) {
		i := int(which) % len(views)
		editAndCheck(t, v, sampleFiles[i], views[i], input)
	})
}

// FuzzText has the guest write a whole file, which it must then read back as it is.
func FuzzText(f *testing.F) {
	for i, file := range sampleFiles {
		f.Add(uint8(i), sample(file))
	}
	v := volume()
	f.Fuzz(func(t *testing.T, which uint8, text string) {
		file := sampleFiles[int(which)%len(sampleFiles)]
		if got := viewOf(v, file, text, v.MarksFor(v.Rule(file), text)); got.Text != text {
			t.Errorf("%s reads %q", file, got.Text)
		}
	})
}

func TestAnNPMTokenStandsForTheSecretOfThatName(t *testing.T) {
	const npmrc = "//a.test/:_authToken=hunter2\n//b.test/:_authToken=hunter3\n"
	v := volume()
	view := viewOf(v, "/.npmrc", npmrc, nil)
	if strings.Count(view.Text, "a.test/:_authToken="+policy.Placeholder("NPM_TOKEN", "")) != 1 {
		t.Errorf("the guest reads %q", view.Text)
	}
	// Each registry gets its own token back.
	if edit, err := v.Merge(v.Rule("/.npmrc"), view, view.Text+"fund=false\n"); err != nil || edit.Text != npmrc+"fund=false\n" {
		t.Errorf("an edit becomes %q, %v", edit.Text, err)
	}
}
