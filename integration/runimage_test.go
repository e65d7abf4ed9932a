//go:build integration

package integration

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/agentvm/agentvm/integration/world"
)

// standInNPM installs a claude that tells its release, which the mock internet names, and how it was run.
const standInNPM = `#!/bin/sh
release=$(wget -qO- http://packages.test/)
mkdir -p /opt/agentvm/bin
printf '#!/bin/sh\necho %s "$@"\n' "$release" > /opt/agentvm/bin/claude
chmod +x /opt/agentvm/bin/claude
env > /installed-with
`

func TestRunLayersAnAgent(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		var installs atomic.Int32
		t.Cleanup(w.Internet.Host("packages.test", http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { fmt.Fprint(out, "release-", installs.Add(1)) })))
		d.cli("run", "claude").exits(125).says("lacks node and npm", "--image")

		d.serveImages(func(string, string) world.ImageSpec {
			return world.ImageSpec{Programs: []string{"curl"}, Files: map[string]string{"/bin/node": "", "/bin/npm": standInNPM}}
		})
		d.configure("image = 'images.test/node:latest'")
		key, other := madeUpKey("sk-ant-api03-"), madeUpKey("sk-ant-oat01-")
		d.env = append(d.env, "ANTHROPIC_API_KEY="+key, "UNRELATED="+other)
		d.write("~/.claude/settings.json", `{"theme": "dark", "env": {"TOKEN": "`+other+`"}}`)
		d.write("~/.claude/.credentials.json", other)
		d.write("~/.config/agentvm/agents/claude/.claude/CLAUDE.md", "You are in a sandbox.\n")
		d.cli("run", "claude", "--", "-p", "hello").says("profile claude", "1 secret hidden").prints("release-1 --dangerously-skip-permissions -p hello")
		d.cli("run", "--skip-permissions=false").prints("release-1")

		// A shell gets the sandbox as the agent has it.
		model := serveSite(t, "api.anthropic.com")
		r := d.sh(`curl -sS -H "x-api-key: $ANTHROPIC_API_KEY" https://api.anthropic.com/; cat /installed-with; env; find ~ -type f -exec cat {} +`).ok()
		if r.has("hello from api.anthropic.com", `"theme": "dark"`, "You are in a sandbox."); strings.Contains(r.stdout, key) || strings.Contains(r.stdout, other) {
			t.Errorf("the sandbox holds a credential: %s", r)
		}
		model.expect(t, "GET api.anthropic.com/ X-Api-Key="+key)

		d.onHost("mkdir ~/other; cd ~/other; agentvm run claude --skip-permissions=false").prints("release-1")
		d.cli("run", "claude", "--skip-permissions=false", "--rebuild").prints("release-2")
	})
}

const projectsDockerfile = `ARG BASE=images.test/base:latest
FROM ${BASE} AS builder
COPY src /src
RUN cat /src/* > /built && cat /proc/sys/kernel/random/uuid > /when && uname -r > /kernel

FROM ${BASE}
ENV GREETING="hello there"
WORKDIR /app
COPY --from=builder --chown=nobody /built /when /kernel ./
USER nobody
RUN <<END
id -un > /tmp/who
curl -s https://api.test/ > /tmp/reached
curl -s https://other.test/ >> /tmp/reached || true
END
`

func TestRunBuildsADockerfile(t *testing.T) {
	asEither(t, func(_ *testing.T, d *developer) {
		d.write("Dockerfile", strings.ReplaceAll(projectsDockerfile, "\n", "\r\n"))
		d.write(".dockerignore", "**/*.log\n")
		d.write("src/debug.log", "ignored\n")
		d.write("agentvm.toml", "dockerfile = 'Dockerfile'\nnetwork.egress_allow = 'api.test'")
		d.cli("trust", "--yes").ok()
		d.sh("true").exits(125).says("fetch the image images.test/base:latest", "--yes")
		d.sh(`echo $GREETING; cat /app/built /tmp/who /tmp/reached; stat -c %U /app/built; [ $(cat /app/kernel) = $(uname -r) ]`, "--yes").
			prints("hello there", "one", "nobody", "hello from api.test", "nobody")

		when := d.sh("cat /app/when").ok().stdout
		d.onHost("touch src/file; echo more >> src/debug.log; echo other > README; agentvm rm").ok()
		d.sh("cat /app/when").prints(strings.TrimSpace(when))
		d.write("src/file", "two\n")
		d.sh("cat /app/built").prints("two")
	})
}

func TestRunRefusesABadBuild(t *testing.T) {
	d := newDeveloper(t)
	d.write("~/private", "of the host\n")
	d.write("secret.pem", "denied\n")
	d.onHost("ln -s ~ out").ok()
	for step, want := range map[string]string{
		"RUN echo bro''ken >&2; exit 3": "broken",
		"RUN ls '" + d.dir + "'":        "No such file",
		"COPY out/private /":            `no "out/private" to copy`,
		"COPY secret.pem /":             "permission denied",
		"RUN --mount=type=ssh true":     "not supported",
		"FRM x":                         "unknown instruction",
	} {
		d.write("Dockerfile", "FROM "+pulled+"\n"+step+"\n")
		d.sh("true", "--dockerfile", "Dockerfile", "--deny", "**/*.pem", "--yes").exits(125).says("Dockerfile", want)
	}
	d.sh("true", "--image", "Not An Image").exits(125).says("Not An Image")
	d.sh("true", "--docker").exits(125).says("lacks dockerd")
}
