//go:build conformance

package integration

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"

	"github.com/agentvm/agentvm/integration/world"
)

func TestRealDocker(t *testing.T) {
	d := newDeveloper(t)
	d.onDebian()
	must(t, world.ImageSpec{Name: busybox}.Archive(t.Context(), d.dir+"/image.tar"))
	d.configure("tools.docker = true\nnetwork.egress_allow = 'api.test'")
	d.sh(`mkdir /tmp/image; tar -C /tmp/image -xf image.tar; docker import $(ls -S /tmp/image/blobs/sha256/* | head -n 1) inner >&2
		docker run --rm -v "$PWD":/app inner sh -c 'cat /app/src/file; wget -qO- api.test; wget -qO- other.test || echo closed'`).
		prints("one", "hello from api.test", "closed")
}

func TestRealMise(t *testing.T) {
	d := newDeveloper(t)
	d.onDebian()
	files := tree(t, map[string]string{"greet": "#!/bin/sh\necho greet 1.2.3\n"})
	t.Cleanup(w.Internet.Host("api.test", http.FileServer(http.Dir(files))))
	d.write("mise.toml", "[tools]\n'http:greet' = { version = '1.2.3', url = 'http://api.test/greet' }\n")
	// The layer is made under runc, which is minutes quicker than an emulated guest.
	d.sh("mise --version", "--mise", "--environment", "runc").ok()
	d.sh("greet", "--mise", "--egress-allow", "api.test").prints("greet 1.2.3")
}

// This is a browser's part in it: a socket that hears of the change, and a fetch of the module.
func TestRealVite(t *testing.T) {
	d := newDeveloper(t)
	d.onDebian()
	d.write("index.html", `<script type="module" src="/main.js"></script>`)
	d.write("main.js", "document.title = 'before'\n")
	d.write("package.json", `{"devDependencies": {"vite": "*"}}`)
	d.configure("ports = 5173\nnetwork.egress_allow = '@npm'\nenv.npm_config_registry = 'http://packages.test/'")
	d.sh("npm install --no-audit").ok()
	term := d.onTerminal("agentvm", "run", "--", "node_modules/.bin/vite")
	term.await(t, "ready in")
	const server = "localhost:5173/"
	d.onHost("curl -sS http://"+server+" http://"+server+"main.js").ok().has("/@vite/client", "before")
	conn, early, _, err := ws.Dialer{Protocols: []string{"vite-hmr"}}.Dial(t.Context(), "ws://"+server)
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	var from io.Reader = conn
	if early != nil {
		from = early
	}
	hears := func(kind string) {
		message, err := wsutil.ReadServerText(struct {
			io.Reader
			io.Writer
		}{from, conn})
		if must(t, err); !strings.Contains(string(message), `"type":"`+kind+`"`) {
			t.Fatalf("Vite said %s, want %s", message, kind)
		}
	}
	hears("connected")
	d.write("main.js", "document.title = 'after'\n")
	hears("full-reload")
	d.onHost("curl -sS http://" + server + "main.js").ok().has("after")
	term.enter(t, "q\r", "profile untrusted")
	must(t, term.cmd.Wait())
}
