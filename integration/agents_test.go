//go:build conformance

package integration

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/agentvm/agentvm/integration/world"
)

// agents holds Claude Code and Codex, and the machine's Node, Python and git.
const agents = "images.test/agents:latest"

func importAgents(t *testing.T) {
	t.Helper()
	output := func(name string, args ...string) string {
		return strings.TrimSpace(execute(t, nil, name, args...).ok().stdout)
	}
	modules, err := filepath.EvalSymlinks(filepath.Join(w.Output, "tools/agents"))
	must(t, err)
	library := output("/usr/bin/python3", "-c", "import sysconfig; print(sysconfig.get_path('stdlib'))")
	spec := withNode(t, world.ImageSpec{
		Name:     agents,
		Programs: []string{"bash", "curl", "git", "probe", output("git", "--exec-path") + "/git-remote-https", "/usr/bin/python3"},
		Trees:    map[string]string{library: library},
		Files:    map[string]string{"/usr/bin/env": "#!/bin/sh\nexec /bin/env \"$@\"\n"},
		Config:   ocispec.ImageConfig{Env: []string{"PYTHONHOME=/usr", "SHELL=/usr/local/bin/bash"}},
	})
	for _, name := range []string{".bin", "@anthropic-ai", "@openai"} {
		spec.Trees["/opt/node_modules/"+name] = filepath.Join(modules, name)
	}
	// Python loads its TLS later.
	extensions, _ := filepath.Glob(library + "/lib-dynload/_ssl.*")
	spec.Linked = slices.Concat(extensions, []string{modules + "/.bin/claude"})
	must(t, w.Import(t.Context(), spec))
	t.Cleanup(func() { ctr(t, "images", "rm", "--sync", agents).ok() })
}

// withNode adds the machine's Node and npm.
func withNode(t *testing.T, spec world.ImageSpec) world.ImageSpec {
	npm := filepath.Dir(filepath.Dir(execute(t, nil, "sh", "-c", "readlink -f $(command -v npm)").stdout))
	spec.Programs, spec.Trees[npm] = append(spec.Programs, "node"), npm
	spec.Files["/usr/local/bin/npm"] = "#!/bin/sh\nexec node " + npm + "/bin/npm-cli.js \"$@\"\n"
	// Debian's Node keeps parts of itself in files.
	if _, err := os.Stat("/usr/share/nodejs"); err == nil {
		spec.Trees["/usr/share/nodejs"] = "/usr/share/nodejs"
	}
	return spec
}

func TestConformanceAgents(t *testing.T) {
	importAgents(t)
	t.Run("claude", func(t *testing.T) {
		key := madeUpKey("sk-ant-api03-")
		model := &provider{t: t, header: "X-Api-Key", value: key, answer: answerAsAnthropic, dir: "/work"}
		runAgent(t, "api.anthropic.com", model, "ANTHROPIC_API_KEY", key, "IS_SANDBOX=1 claude -p --dangerously-skip-permissions 'Write the greeting.'")
		model.expectTurns("events")
	})
	t.Run("codex", func(t *testing.T) {
		key := madeUpKey("sk-proj-")
		model := &provider{t: t, header: "Authorization", value: "Bearer " + key, answer: answerAsOpenAI, dir: "/work"}
		runAgent(t, "api.openai.com", model, "CODEX_API_KEY", key, "codex exec --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox 'Write the greeting.'")
		model.expectTurns("websocket")
	})
	t.Run("git push", testGitPush)
	t.Run("npm install", testInstallingHusky)
	t.Run("clients", testClientsTrustTheAuthority)
}

func runAgent(t *testing.T, host string, model http.Handler, variable, key, command string) {
	begin(t)
	t.Cleanup(w.Internet.Host(host, model))
	t.Setenv(variable, key)
	work := tree(t, nil)
	r := run(t, "--name", "agent", annotation("profile", "solitary"), annotation("resources.cpus", "2"), "-e", variable, "-v", work+":/work", "-w", "/work", agents,
		"sh", "-c", "env; PATH=$PATH:/opt/node_modules/.bin; "+command).ok()
	if !strings.Contains(r.stdout, lastWords) || strings.Contains(r.stdout+r.stderr, key) {
		t.Errorf("want %q, and not the key: %s", lastWords, r)
	}
	expectFile(t, filepath.Join(work, editedFile), editedText)
	expectRecords(t, "agent", "allowed https "+host+":443 "+host+":443 "+variable)
	if visits := w.Internet.TakeVisits(); slices.ContainsFunc(visits, func(v string) bool { return !strings.HasPrefix(v, "tcp") && !strings.HasSuffix(v, " "+host) }) {
		t.Errorf("the mock internet saw %q", visits)
	}
	t.Log("\n" + cli(t, "audit", "agent").stdout)
}

func testGitPush(t *testing.T) {
	begin(t)
	dir, token := t.TempDir(), madeUpKey("ghp_")
	execute(t, nil, "git", "init", "-q", "--bare", "-b", "main", dir+"/acme/app.git").ok()
	t.Cleanup(w.Internet.Host("github.com", forge(t, dir, token)))
	t.Setenv("GITHUB_TOKEN", token)
	// The commit is made here, as compressing it would take an emulated guest minutes.
	work := tree(t, nil)
	execute(t, world.Noise(100<<20), "sh", "-ec", `cd "$0"; git init -q -b main; git config core.compression 0; cat > large; git add large
		git -c user.name=agent -c user.email=agent@example.com commit -qm large; git repack -qad`, work).ok()
	const remote = "https://x-access-token:$GITHUB_TOKEN@github.com/acme/app.git"
	flags := []string{annotation("egress.allow", "@github"), "-e", "GITHUB_TOKEN", "-v", work + ":/work", "-w", "/work"}
	run(t, append(flags, agents, "sh", "-c", "git push -q "+remote+" main")...).ok()
	head := strings.TrimSpace(execute(t, nil, "git", "-C", work, "rev-parse", "main").ok().stdout)
	execute(t, nil, "git", "-C", dir+"/acme/app.git", "rev-parse", "main").prints(head)

	// With the rules for a read-only GitHub, the same token fetches and cannot push.
	run(t, append(flags, annotation("http.allow", "GET+HEAD:.github.com,POST:github.com/*/*/git-upload-pack"), agents, "sh", "-c",
		"git ls-remote "+remote+" main | cut -f1; git push "+remote+" main:other 2>&1 | grep -o 'HTTP 403'")...).prints(head, "HTTP 403")
	execute(t, nil, "git", "-C", dir+"/acme/app.git", "branch", "--format=%(refname)").prints("refs/heads/main")
}

// Each client reaches a host that is inspected and one that is not, with no set-up.
func testClientsTrustTheAuthority(t *testing.T) {
	begin(t)
	roots, err := os.ReadFile("/etc/ssl/certs/ca-certificates.crt")
	must(t, err)
	// Node has its own roots, so the mock's come as a user's would.
	id := box(t, agentvm, annotation("egress.allow", "api.test,other.test"), annotation("secret.KEY", "api.test"), "-e", "KEY="+madeUpKey(""),
		"-v", tree(t, map[string]string{"mock.pem": string(roots)})+":/certs:ro", "-e", "NODE_EXTRA_CA_CERTS=/certs/mock.pem", "-u", "1000", agents)
	for _, client := range []string{
		`curl -sS $1`,
		`probe get $1 | tail -n 1`,
		`node -e 'fetch(process.argv[1]).then(r => r.text()).then(text => process.stdout.write(text))' $1`,
		// Python 3.13 is this strict by default.
		`python3 -c 'import ssl, sys, urllib.request as u; c = ssl.create_default_context(); c.verify_flags |= ssl.VERIFY_X509_STRICT * ("api" in sys.argv[1])
sys.stdout.buffer.write(u.urlopen(sys.argv[1], context=c).read())' $1`,
	} {
		sh(t, id, "get() { "+client+"; }; get https://api.test/; get https://other.test/").prints("hello from api.test", "hello from other.test")
	}
}

// One of the packages is full of names that are held at a project's top.
func testInstallingHusky(t *testing.T) {
	begin(t)
	packages := tree(t, map[string]string{
		"package/package.json": `{"name": "untidy", "version": "1.0.0"}`, "package/.envrc": "x\n", "package/.vscode/tasks.json": "x\n",
		"package/.idea/a.xml": "x\n", "package/.husky/pre-commit": "x\n", "package/.github/workflows/ci.yml": "x\n",
	})
	onHost(t, packages, "tar czf untidy.tgz package; tar czf husky.tgz -C "+w.Output+"/tools/agents husky").ok()
	dir := repository(t, map[string]string{"package.json": `{"scripts": {"prepare": "husky"}}`, ".gitignore": "node_modules"}, "")
	run(t, annotation("profile", "ai-agent"), "-v", packages+":/packages:ro", "-v", dir+":/src", "-w", "/src", agents, "sh", "-ec", `
		npm install --offline --no-audit /packages/*.tgz >&2; npm run prepare >&2
		git config user.name agent; git config user.email agent@example.com
		echo 'echo hooked' > .husky/pre-commit; git add package*; git commit -qm husky 2>&1`).prints("hooked")
	onHost(t, dir, "git commit -q --allow-empty -m later 2>&1; git log --format=%s; find node_modules/untidy -type f | wc -l").prints("later", "husky", "one", "6")
	if got := heldIn(t, dir); !slices.Contains(got, ".git/config") || !slices.Contains(got, ".husky/pre-commit") {
		t.Errorf("%q are held", got)
	}
}
