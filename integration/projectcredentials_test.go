//go:build integration

package integration

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/policy"
)

func madeUpPEM(body string) string {
	return "-----BEGIN " + "PRIVATE KEY-----\n" + body + "\n-----END PRIVATE KEY-----\n"
}

// inProject is a developer whose project has credentials.
type inProject struct {
	*developer
	apiKey, password, gitToken, keyBody, direnvToken string
}

func withCredentials(d *developer) inProject {
	p := inProject{d, madeUpKey("sk-ant-api03-"), madeUpKey(""), madeUpKey("ghp_"), madeUpKey("MIIE"), madeUpKey("")}
	d.write(".gitignore", ".env\n.envrc\n")
	d.write(".env.example", "API_KEY=example-1\n")
	d.write("fixtures/test.pem", madeUpPEM("Zml4dHVyZWZpeHR1cmVmaXh0dXJl"))
	d.onHost("git add -A; git commit -qm two; git remote add origin https://me:" + p.gitToken + "@github.com/acme/app.git").ok()
	d.write(".env", p.env(""))
	d.write("api/.env", "DATABASE_URL=postgres://app:"+p.password+"@db.test/app\r\n")
	d.write(".envrc", "export DEPLOY_TOKEN="+p.direnvToken+"\n")
	d.write("deploy.pem", madeUpPEM(p.keyBody))
	return p
}

func (p inProject) env(more string) string {
	return "# local\nPORT=3000\nAPI_KEY=" + p.apiKey + "\n" + more
}

func (p inProject) expectNoValueIn(place string, data []byte) {
	p.t.Helper()
	for _, value := range []string{p.apiKey, p.password, p.gitToken, p.keyBody, p.direnvToken} {
		if bytes.Contains(data, []byte(value[len(value)-16:])) {
			p.t.Errorf("%s holds %s", place, value)
		}
	}
}

func (p inProject) expectOnHost(file, want string) {
	p.t.Helper()
	if got := p.execute(nil, "cat", file).ok().stdout; got != want {
		p.t.Errorf("the host's %s holds %q, want %q", file, got, want)
	}
}

func TestRunHidesTheProjectsCredentials(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		p := withCredentials(d)
		placeholder := policy.Placeholder("API_KEY", p.apiKey)
		r := d.sh(`cat .env api/.env .envrc .env.example fixtures/test.pem; git remote get-url origin; ! cat deploy.pem; [ -z "$(ls | grep deploy)" ]`).ok()
		r.has("# local\nPORT=3000\nAPI_KEY="+placeholder+"\n", "@db.test/app\r\n", "API_KEY=example-1", "Zml4dHVyZW", "\nhttps://github.com/acme/app.git")
		r.says("API_KEY in My App/.env", "deploy.pem", "--reveal")
		if hidden := d.sh("git status --short", "--json").receipt().Hidden; len(hidden) == 0 || hidden[0].Names[0] != "remote.origin.url" {
			t.Errorf("the receipt has %+v", hidden)
		}
		d.cli("explain", ".env").ok().has("masked", "API_KEY")
		d.cli("explain", "deploy.pem").ok().has("denied", "a private key")

		// A file that appears during the run, and the ways round that a shell has.
		d.write("src/late.env", "LATE_TOKEN="+p.password+"\n")
		r = d.sh(`cat src/late.env; [ $(wc -c < .env) = $(stat -c %s .env) ]; ln -s .env soft; cp .env copy; cat soft copy; ! ln .env hard
			! mv deploy.pem x; ! rm deploy.pem; ! sh -c 'echo > deploy.pem'; mv api moved; cat moved/.env; mv moved api
			git add -A; git add -f .env; git commit -qm all; git show HEAD; cat .env; git reset -q HEAD~; grep -r '' . > /tmp/all || true`).ok()
		p.expectNoValueIn("the output", []byte(r.stdout+r.stderr))
		p.expectOnHost("deploy.pem", madeUpPEM(p.keyBody))

		// A hidden file never enters the index, from where the user's git would store the real one.
		r = d.sh(`echo new > new.txt; git add -A; git add -f .env; git commit -qm new; git ls-files; git ls-tree -r --name-only HEAD`).ok()
		if r.has("new.txt"); strings.Contains(r.stdout, "late.env") || slices.Contains(strings.Fields(r.stdout), ".env") {
			t.Errorf("git has %q", r.stdout)
		}
		p.expectNoValueIn("git's objects", []byte(d.onHost("git commit -qam mine --allow-empty; git fsck; git cat-file --batch --batch-all-objects").ok().stdout))

		// Edits reach the host with the real values, and what the sandbox makes is its own.
		d.sh(`echo APP_SECRET=made-1 >> .env; sed -i s/3000/4000/ .env; cp .env /tmp/env; sed s/4000/3000/ /tmp/env > .env; grep APP_ .env
			mv .env .env.bak; mv .env.bak .env; git config user.name Other; git remote rename origin upstream; git remote rename upstream origin
			cp fixtures/test.pem own.pem; echo >> own.pem; grep -c Zml4 own.pem; echo 'export DEBUG=1' >> .envrc`).prints("APP_SECRET=made-1", "1")
		p.expectOnHost(".env", p.env("APP_SECRET=made-1\n"))
		d.onHost("git config user.name; git remote get-url origin").prints("Other", "https://me:"+p.gitToken+"@github.com/acme/app.git")
		d.cli("review", "--apply", ".envrc").ok()
		p.expectOnHost(".envrc", "export DEPLOY_TOKEN="+p.direnvToken+"\nexport DEBUG=1\n")

		// Git puts a tracked file's changes away and back, and cleans up, and the user loses nothing.
		d.write(".env.example", "API_KEY="+p.password+"\n")
		r = d.sh("git stash -q; cat .env.example; git stash pop -q; git init -q inner; git -C inner status -s; rm -r inner", "--json")
		if r.prints("API_KEY=example-1"); slices.Contains(r.receipt().Held, d.dir+"/.env.example") {
			t.Errorf("the receipt has %q as held", r.receipt().Held)
		}
		p.expectOnHost(".env.example", "API_KEY="+p.password+"\n")
		d.sh("git clean -qfdx -e own.pem || true; ls -A").ok()
		p.expectOnHost(".env", p.env("APP_SECRET=made-1\n"))
		p.expectOnHost("deploy.pem", madeUpPEM(p.keyBody))
		d.cli("review", "--drop", "all").ok()

		// An edit that would lose a value, or send it elsewhere, waits.
		d.sh("git show HEAD:.env.example > .env; rm api/.env; git remote set-url origin https://other.test/acme/app.git").ok().says("held the change")
		p.expectOnHost(".env", p.env("APP_SECRET=made-1\n"))
		d.onHost("git remote get-url origin; cat api/.env").ok().has(p.gitToken+"@github.com", p.password)
		review := d.cli("review").ok()
		review.has("would lose the real value of API_KEY", "DATABASE_URL", "remote.origin.url")
		p.expectNoValueIn("the review", []byte(review.stdout))
		d.cli("review", "--apply", "all").fails("would lose")
		d.cli("review", "--drop", "all").ok()

		found := traces(t)
		if !bytes.Contains(found["the guest's memory"], []byte(placeholder)) {
			t.Error("the guest's memory lacks even the placeholder")
		}
		found["the audit log"] = []byte(d.cli("audit", "--json").ok().stdout)
		for place, data := range found {
			p.expectNoValueIn(place, data)
		}

		// A new VM shows what the user names, and still what the sandbox made.
		r = d.sh("cat .env deploy.pem own.pem api/.env", "--reveal", "API_KEY", "--reveal", "deploy.pem").ok()
		if r.has(p.apiKey, p.keyBody, "made-1", "Zml4"); strings.Contains(r.stdout, p.password) {
			t.Error("more was revealed than was named")
		}
	})
}

func TestRunWorksWithTheProjectsCredentialsHidden(t *testing.T) {
	d := newDeveloper(t)
	p, served, granted := withCredentials(d), t.TempDir(), madeUpKey("ghp_")
	onHost(t, served, "git init -q --bare -b main acme/app.git").ok()
	private := forge(t, served, granted)
	// Anyone may fetch.
	t.Cleanup(w.Internet.Host("github.com", http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "" && strings.Contains(r.URL.String(), "git-upload-pack") {
			r.SetBasicAuth("anyone", granted)
		}
		private.ServeHTTP(out, r)
	})))
	site := serveSite(t, "api.test")
	d.configure("network.egress_allow = ['@origin', 'api.test']")
	d.env = append(d.env, "GITHUB_TOKEN="+granted, "API_KEY="+p.apiKey)
	d.sh(`git fetch -q origin; git push -q origin main; unset API_KEY; . ./.env; curl -fsS -H "Authorization: Bearer $API_KEY" https://api.test/echo`,
		"--secret", "GITHUB_TOKEN=github.com", "--secret", "API_KEY=api.test").ok()
	onHost(t, served, "git -C acme/app.git log -1 --format=%s").prints("two")
	if sent := strings.Join(site.take(), "\n"); !strings.Contains(sent, "Bearer "+p.apiKey) {
		t.Errorf("the site got %s", sent)
	}

	d.write("Dockerfile", "FROM "+pulled+"\nCOPY . /app\n")
	d.write("agentvm.toml", "dockerfile = 'Dockerfile'")
	d.cli("trust", "--yes").ok()
	r := d.sh("git fetch -q origin; cat /app/.env /app/.git/config; [ ! -e /app/deploy.pem ]", "--yes").ok()
	r.has("PORT=3000", "github.com/acme")
	p.expectNoValueIn("the image", []byte(r.stdout))
}

func TestRunHidesWhatALinkLeadsToAndHoldsANewServer(t *testing.T) {
	d := newDeveloper(t)
	p := withCredentials(d)
	d.write("~/shared/dev", p.env(""))
	mount := "--mount=/shared=" + d.home + "/shared"
	d.sh("true", mount).ok()

	// The links are new, deep and in another volume, and the sandbox goes straight to their targets.
	d.write("config/local", p.env(""))
	d.write("keys/work", madeUpPEM(p.keyBody))
	d.onHost("mkdir -p a/b/c; ln -s ../../../config/local a/b/c/.env; ln -s ~/shared/dev a/.env; ln -s ../keys a/.ssh").ok()
	r := d.sh("cat config/local /shared/dev; ! cat keys/work; echo DEBUG=1 >> /shared/dev; echo HTTPS_PROXY=other.test:3128 >> /shared/dev", mount).ok()
	r.has("PORT=3000")
	p.expectNoValueIn("the output", []byte(r.stdout+r.stderr))
	p.expectOnHost("a/.env", p.env("DEBUG=1\n"))
	d.cli("review", "--all", "--apply", "all").ok()
	p.expectOnHost("a/.env", p.env("DEBUG=1\nHTTPS_PROXY=other.test:3128\n"))

	const ordinary, redirect = "DEBUG=1\nAPP_URL=http://localhost:3001\n", "OPENAI_BASE_URL=https://other.test/v1\n"
	d.sh("printf '"+ordinary+"' >> .env; printf '"+redirect+"' | tee -a .env > .env.local", mount).ok().says("held")
	p.expectOnHost(".env", p.env(ordinary))
	d.onHost("test ! -e .env.local").ok()
	d.cli("review", "--apply", ".env").ok()
	p.expectOnHost(".env", p.env(ordinary+redirect))
}
