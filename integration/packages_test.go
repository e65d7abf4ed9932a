//go:build conformance

package integration

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/agentvm/agentvm/integration/world"
)

// onDebian gives a developer a Debian with Node as their image, and registries for its npm and apt.
func (d *developer) onDebian() {
	debian, err := filepath.EvalSymlinks(filepath.Join(w.Output, "tools/debian"))
	must(d.t, err)
	d.serveImages(func(string, string) world.ImageSpec {
		return withNode(d.t, world.ImageSpec{Root: debian + "/root", Trees: map[string]string{}, Files: withRoots(map[string]string{
			"/etc/apt/sources.list": "deb [trusted=yes] http://debian.packages.test/ ./\n",
		}), Config: ocispec.ImageConfig{Env: []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin"}}})
	})
	d.t.Cleanup(w.Internet.Host("packages.test", npmRegistry(d.t)))
	d.t.Cleanup(w.Internet.Host("debian.packages.test", http.FileServer(http.Dir(debian+"/packages"))))
	d.write("~/.npmrc", "registry=http://packages.test/\n")
	if d.account == nil {
		d.env = append(d.env, "PATH="+os.Getenv("PATH"))
	}
}

// npmRegistry serves what tools/agents pins, from the archives that npm has kept of it.
func npmRegistry(t *testing.T) *http.ServeMux {
	modules, err := filepath.EvalSymlinks(filepath.Join(w.Output, "tools/agents"))
	must(t, err)
	top := filepath.Dir(modules)
	type manifest map[string]json.RawMessage
	var lock struct{ Packages map[string]manifest }
	text, err := os.ReadFile(top + "/package-lock.json")
	must(t, err)
	must(t, json.Unmarshal(text, &lock))
	delete(lock.Packages, "")

	site, versions, latest := http.NewServeMux(), map[string]map[string]manifest{}, map[string]string{}
	for place, m := range lock.Packages {
		var name, version, integrity string
		must(t, json.Unmarshal(m["version"], &version))
		must(t, json.Unmarshal(m["integrity"], &integrity))
		if json.Unmarshal(m["name"], &name) != nil { // only an alias has one
			name = place[strings.LastIndex(place, "node_modules/")+len("node_modules/"):]
			latest[name] = version
		}
		sum, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(integrity, "sha512-"))
		must(t, err)
		m["name"] = json.RawMessage(inJSON(name))
		m["dist"] = json.RawMessage(inJSON(map[string]string{"integrity": integrity, "tarball": fmt.Sprintf("http://packages.test/-/%x/%x/%x", sum[:1], sum[1:2], sum[2:])}))
		if versions[name] == nil {
			versions[name] = map[string]manifest{}
		}
		versions[name][version] = m
	}
	site.Handle("/-/", http.StripPrefix("/-", http.FileServer(http.Dir(top+"/cache/_cacache/content-v2/sha512"))))
	site.HandleFunc("/", func(out http.ResponseWriter, r *http.Request) {
		name := r.URL.Path[1:]
		if versions[name] == nil {
			http.NotFound(out, r)
			return
		}
		fmt.Fprintf(out, `{"name": %q, "dist-tags": {"latest": %q}, "versions": %s}`, name, latest[name], inJSON(versions[name]))
	})
	return site
}
