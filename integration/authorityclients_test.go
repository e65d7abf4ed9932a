//go:build conformance

package integration

import (
	"bytes"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/agentvm/agentvm/integration/world"
)

const hello, clientsImage = "hello from api.test", "images.test/clients:latest"

// withClients gives a developer a Debian with Java, Chromium, Docker and sudo. Its roots lack the mock internet's,
// so whatever reaches api.test has trusted the sandbox's authority.
func (d *developer) withClients() {
	debian, err := filepath.EvalSymlinks(filepath.Join(w.Output, "tools/debian"))
	must(d.t, err)
	// It is imported, since a pull would time out while the registry packs it.
	must(d.t, w.Import(d.t.Context(), world.ImageSpec{
		Name: clientsImage, Root: debian + "/clients", Config: ocispec.ImageConfig{Env: []string{"PATH=/usr/sbin:/usr/bin"}},
		Files: map[string]string{"/etc/apt/sources.list": "deb [trusted=yes] https://debian.packages.test/ /\n"},
	}))
	// Request rules refuse a path with "./" in it, which the index has before each file.
	index, err := os.ReadFile(debian + "/packages/Packages")
	must(d.t, err)
	repository := http.NewServeMux()
	repository.Handle("/", http.FileServer(http.Dir(debian+"/packages")))
	repository.HandleFunc("/Packages", func(out http.ResponseWriter, _ *http.Request) {
		_, _ = out.Write(bytes.ReplaceAll(index, []byte("Filename: ./"), []byte("Filename: "))) // apt reports what it misses
	})
	d.t.Cleanup(w.Internet.Host("debian.packages.test", repository))
	d.configure("image = '" + clientsImage + "'\nnetwork.http_grant = ['GET+HEAD:api.test', 'GET+HEAD:debian.packages.test']")
}

func TestRealClientsTrustTheAuthority(t *testing.T) {
	d := newDeveloper(t)
	d.withClients()
	d.write("Get.java", `class Get { public static void main(String[] a) throws Exception { new java.net.URL("https://api.test/").openStream().transferTo(System.out); } }`)
	d.sh("javac Get.java", "--environment", "runc").ok()
	const chromium = "chromium --headless --no-sandbox --disable-gpu --dump-dom https://api.test/ 2> /dev/null | grep -o '" + hello + `\|ERR_CERT[A-Z_]*' | head -n 1`
	stored := d.sh(countCertificates + debianBundle).ok().stdout
	for _, step := range [][2]string{
		{"sudo", "sudo -u nobody curl -sS https://api.test"},
		{"a directory of hashed names", "echo | openssl s_client -no-CAfile -no-CAstore -CApath /etc/ssl/certs -verify_return_error api.test:443 >&2; echo " + hello},
		{"apt", "sudo apt-get update --error-on=any >&2; sudo apt-get install -y --reinstall ca-certificates >&2; env -i curl -sS https://api.test"},
		{"the distribution's Java", "env -i java Get"},
		{"a JDK with its own roots", `cp -rs /usr/lib/jvm/default-java/ /tmp/jdk; cd /tmp/jdk; rm lib/security/cacerts
			for f in bin/java lib/libjli.so lib/server/libjvm.so; do cp --remove-destination "$(readlink -f $f)" $f; done
			cd "$OLDPWD"; ! env -i /tmp/jdk/bin/java Get 2> /dev/null || exit 1; /tmp/jdk/bin/java Get`},
		{"Chromium", chromium},
	} {
		start := time.Now()
		d.sh(step[1]).prints(hello)
		t.Logf("%s: %s", step[0], time.Since(start))
	}
	// The next VM has another authority, and the root and the home of this one.
	d.cli("stop").ok()
	d.sh(countCertificates+debianBundle+"; grep -ac agentvm-sandbox /etc/ssl/certs/java/cacerts; "+chromium+"; grep -c name=agentvm ~/.pki/nssdb/pkcs11.txt").
		prints(strings.TrimSpace(stored), "1", hello, "1")
}

// registryOf serves one image under every name, and the usual pages beside it.
func registryOf(t *testing.T, spec world.ImageSpec) http.HandlerFunc {
	blobs := world.Blobs{}
	manifest, err := spec.Build(t.Context(), blobs)
	must(t, err)
	return func(out http.ResponseWriter, r *http.Request) {
		blob := blobs[digest.Digest(path.Base(r.URL.Path))]
		if strings.Contains(r.URL.Path, "/manifests/") {
			out.Header().Set("Content-Type", manifest.MediaType)
			out.Header().Set("Docker-Content-Digest", manifest.Digest.String())
			blob = blobs[manifest.Digest]
		}
		if blob == nil {
			world.Pages(out, r)
			return
		}
		http.ServeContent(out, r, "", time.Time{}, bytes.NewReader(blob))
	}
}

func TestRealDockerTrustsTheAuthority(t *testing.T) {
	d := newDeveloper(t)
	d.withClients()
	t.Cleanup(w.Internet.Host("api.test", registryOf(t, world.ImageSpec{Programs: []string{"curl"}, Files: withRoots(map[string]string{})})))
	d.configure("image = '" + clientsImage + "'\ntools.docker = true\n" + inspected)
	const fetch = "curl -sS https://api.test && env -i /usr/local/bin/curl -sS https://api.test"
	d.sh("docker pull api.test/inner").ok()
	d.sh("docker run --rm --read-only -u 33 api.test/inner sh -c '"+fetch+"'").prints(hello, hello)
	d.sh("docker run -d --name idle api.test/inner sleep 600 >&2; docker exec idle sh -c '"+fetch+"'; docker diff idle; docker rm -f idle").prints(hello, hello, "idle")

	d.write("inner/Dockerfile", "FROM api.test/inner\nRUN ("+fetch+") > /fetched && sed -i '1i # mine' "+debianBundle+"\n")
	for _, builder := range []string{"DOCKER_BUILDKIT=0", "DOCKER_BUILDKIT=1"} {
		d.sh(builder+` docker build --no-cache -t built inner >&2; docker run --rm built cat /fetched
			docker save built > /tmp/built.tar; grep -ac '# mine$' /tmp/built.tar
			grep -acF -e "$(sed -n 2p /dev/.agentvm/authority.pem)" -e /dev/.agentvm /tmp/built.tar || true`).prints(hello, hello, "1", "0")
	}
	eventually(t, "the stores' servers have ended with their containers", func() bool {
		return d.sh("cat /proc/[0-9]*/cmdline | grep -ac 'serve-stor[e]'").stdout == "0\n"
	})
}
