//go:build integration

package integration

import (
	"os"
	"testing"

	"github.com/agentvm/agentvm/integration/world"
)

const (
	debianBundle = "/etc/ssl/certs/ca-certificates.crt"
	// inspected has api.test served under the sandbox's authority.
	inspected = "network.http_grant = 'GET+HEAD:api.test'\n"
	// countCertificates is followed by a bundle's path. The test images have one root of their own.
	countCertificates = "grep -c BEGIN "
)

func TestTheSystemStoreHasTheAuthority(t *testing.T) {
	asEither(t, func(_ *testing.T, d *developer) {
		d.configure(inspected)
		// These are the ways in which update-ca-certificates and users rewrite a bundle.
		d.sh(`fetch() { env -i /usr/local/bin/curl -sS https://api.test; }; fetch
			cd /etc/ssl/certs; head -c -$(wc -c < /dev/.agentvm/authority.pem) ca-certificates.crt > new; mv new ca-certificates.crt; fetch
			echo '# appended' >> ca-certificates.crt; sed -i 's/appended/edited/' ca-certificates.crt; cp ca-certificates.crt copy; ln -s copy link; fetch
			grep -c edited $SSL_CERT_FILE`).prints("hello from api.test", "hello from api.test", "hello from api.test", "1")
		d.cli("stop").ok()
		d.sh("env -i /usr/local/bin/curl -sS https://api.test; cd /etc/ssl/certs; tail -n 1 link; "+countCertificates+"ca-certificates.crt copy").
			prints("hello from api.test", "# edited", "ca-certificates.crt:2", "copy:1")
	})
}

func TestTheAuthorityStaysOutOfImages(t *testing.T) {
	begin(t)
	const redHat, redHatBundle, committed = "images.test/red-hat:latest", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "images.test/committed:latest"
	roots, err := os.ReadFile(debianBundle)
	must(t, err)
	must(t, w.Import(t.Context(), world.ImageSpec{Name: redHat, Programs: []string{"curl"}, Files: map[string]string{redHatBundle: string(roots)}}))
	grant, fetch := annotation("http.grant", "GET+HEAD:api.test"), "env -i /usr/local/bin/curl -sS --cacert "+redHatBundle+" https://api.test; "

	run(t, grant, "--read-only", "-u", "33", redHat, "sh", "-c", fetch+"touch "+redHatBundle+" 2> /dev/null || echo refused").prints("hello from api.test", "refused")
	id := box(t, agentvm, grant, redHat)
	sh(t, id, "sed -i '1i # mine' "+redHatBundle+"; "+fetch).prints("hello from api.test")
	nerdctl(t, "commit", id, committed).ok()
	run(t, committed, "sh", "-c", "head -n 1 "+redHatBundle+"; "+countCertificates+redHatBundle+"; env | grep -c agentvm/; grep -c agentvm-trust /proc/mounts || true").
		prints("# mine", "1", "0", "0")
}

func TestDockerfileStepsTrustTheAuthority(t *testing.T) {
	d := newDeveloper(t)
	d.write("Dockerfile", "FROM "+pulled+"\nRUN env -i /usr/local/bin/curl -sS -o /fetched https://api.test && sed -i '1i # mine' "+debianBundle+"\n")
	d.configure(inspected)
	d.sh("cat /fetched; "+countCertificates+debianBundle, "--dockerfile", "Dockerfile", "--yes").prints("hello from api.test", "2")
}
