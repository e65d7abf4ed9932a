//go:build integration

package integration

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/integration/world"
)

// withKey starts a hostile container that has KEY for api.test, and returns its id, the key and the placeholder.
func withKey(t *testing.T, flags ...string) (id, key, placeholder string) {
	t.Helper()
	key = madeUpKey("sk-proj-")
	t.Setenv("KEY", key)
	id = hostile(t, append(flags, "-e", "KEY", annotation("secret.KEY", "api.test,impostor.test,closed.test"),
		annotation("egress.allow", "api.test,neighbour.test,other.test,impostor.test"))...)
	placeholder = strings.TrimSpace(sh(t, id, "echo $KEY").ok().stdout)
	if placeholder == key || len(placeholder) != len(key) || !regexp.MustCompile(`^sk-proj-\w+$`).MatchString(placeholder) {
		t.Fatalf("the placeholder of %q is %q", key, placeholder)
	}
	return id, key, placeholder
}

// ask is curl with the key. It has no -k, so the sandbox's authority must be trusted.
const ask = `ask() { curl -sS -H "Authorization: Bearer $KEY" "$@"; }; `

func TestSecretGoesInOneHeaderToItsHosts(t *testing.T) {
	begin(t)
	s := serveSite(t, "api.test", "neighbour.test", "other.test", "impostor.test")
	id, key, placeholder := withKey(t)

	sh(t, id, ask+`ask --http1.1 https://api.test/1; ask --http2 https://api.test/2; curl -sS -u "x-access-token:$KEY" https://api.test/3; curl -sS https://api.test/4`).ok()
	s.expect(t, "GET api.test/1 Authorization=Bearer "+key, "GET api.test/2 Authorization=Bearer "+key,
		"GET api.test/3 Authorization=basic x-access-token:"+key, "GET api.test/4")

	// Anywhere else it stays a placeholder.
	sh(t, id, ask+`curl -sS -H "X-Other: $KEY" -H "X-Api-Key: $KEY" -d "$KEY" "https://api.test/body?q=$KEY"; echo
		ask https://neighbour.test/; ask https://other.test/`).prints(placeholder, "hello from neighbour.test", "hello from other.test")
	s.expect(t, "POST api.test/body?q="+placeholder+" X-Api-Key="+placeholder+" X-Other="+placeholder,
		"GET neighbour.test/ Authorization=Bearer "+placeholder, "GET other.test/ Authorization=Bearer "+placeholder)

	// Only a secret's host is opened, though another has the same address.
	sh(t, id, `for host in api neighbour; do curl -sv https://$host.test/ 2>&1 | grep -o 'issuer: .*' | grep -o 'agentvm sandbox\|`+world.Issuer+`'; done`).
		prints("agentvm sandbox", world.Issuer)
	s.take()

	for script, want := range map[string]string{
		`ask http://api.test/`:                                                    "the secret KEY is sent only over HTTPS",
		`ask https://impostor.test/`:                                              "certificate is valid for",
		`ask https://closed.test/ 2>&1`:                                           "Could not resolve",
		`ask -H 'Host: neighbour.test' https://api.test/`:                         "its connection is to api.test",
		`ask --http1.1 -H 'Host: other.test' https://api.test/`:                   "did not resolve to this address",
		`ask -H 'Host: api.test:8443' https://api.test/`:                          "another port",
		`ask -k 2>&1 https://` + world.APIAddress:                                 "access denied",
		`ask --resolve api.test:443:` + world.OtherAddress + ` https://api.test/`: "did not resolve to this address",

		`curl -sS -H 'Authorization: Bearer sk-theirs' https://api.test/`:                                    "the header Authorization holds another credential",
		`ask -H 'Authorization: Bearer sk-theirs' https://api.test/`:                                         "another credential",
		`ask -H 'x_api_key: sk-theirs' https://api.test/`:                                                    "another credential",
		`curl -sS -H "Authorization: Bearer sk-theirs,$KEY" https://api.test/`:                               "another credential",
		`curl -sS -u "ghp_theirs:$KEY" https://api.test/`:                                                    "another credential",
		`curl -sS -u "$KEY:theirs" https://api.test/`:                                                        "another credential",
		`curl -sS 'https://api.test/?a=1;access%5ftoken=theirs'`:                                             "the parameter access_token",
		`curl -sS -H 'Authorization: Bearer sk-theirs' http://api.test/`:                                     "another credential",
		`curl -sS -X CONNECT --request-target api.test:443 --http1.1 https://api.test`:                       "a tunnel",
		`printf 'GET / HTTP/1.1\r\nHost: api.test\r\nX-Large: %0140000d\r\n\r\n' 0 | probe tls api.test:443`: "431",
	} {
		if r := sh(t, id, ask+script); !strings.Contains(r.stdout, want) {
			t.Errorf("want %q: %s", want, r)
		}
	}
	s.expect(t)

	expectRecords(t, id, "blocked tcp api.test:443")

	// The rest of an upload that is answered early is not taken for a request.
	sh(t, id, `(printf 'POST /early HTTP/1.1\r\nHost: api.test\r\nContent-Length: 5000000\r\n\r\n'; sleep 2
		printf 'GET /inner HTTP/1.1\r\nHost: api.test\r\n\r\n') | probe tls api.test:443 2> /dev/null | grep -ic '^connection: close'`).prints("1")
	s.expect(t, "POST api.test/early")

	// Requests that are sent at once are each judged, and a body that looks like one stays a body.
	const inner = `GET /inner HTTP/1.1\r\nHost: api.test\r\n\r\n`
	sh(t, id, `h="Host: api.test\r\nAuthorization: Bearer $KEY\r\n"
		printf "POST /sum HTTP/1.1\r\n${h}Content-Length: 39\r\n\r\n`+inner+`GET /b HTTP/1.1\r\nHost: neighbour.test\r\n\r\n`+
		`GET /c HTTP/1.1\r\n${h}Cookie: session=theirs\r\nConnection: close, Upgrade\r\nUpgrade: h2c\r\n\r\n" | probe tls api.test:443 | grep -o '^HTTP/1.1 ...'`).
		prints("HTTP/1.1 200", "HTTP/1.1 403", "HTTP/1.1 200")
	s.expect(t, "POST api.test/sum Authorization=Bearer "+key, "GET api.test/c Authorization=Bearer "+key)
}

func TestSecretIsScrubbedFromResponses(t *testing.T) {
	begin(t)
	s := serveSite(t, "api.test")
	id, key, placeholder := withKey(t)
	bearer := "Bearer " + placeholder
	for _, version := range []string{"--http1.1", "--http2"} {
		sh(t, id, ask+`get() { ask `+version+` --compressed "$@"; }
			get -w '%header{x-echo}\n' https://api.test/echo; for page in drip gzip deflate; do get https://api.test/$page; done
			get -o /dev/null -w '%{redirect_url}\n' https://api.test/redirect
			get https://api.test/br | grep -o 'encoding "br"'`).
			prints(bearer, bearer, bearer, bearer+bearer, bearer+bearer, "https://other.test/?from="+placeholder, `encoding "br"`)
	}
	// Six bits at either end of it share a character with the text around.
	encoded, err := base64.StdEncoding.DecodeString(strings.TrimSpace(sh(t, id, ask+"ask https://api.test/base64").ok().stdout))
	if err != nil || !strings.Contains(string(encoded), placeholder[1:len(placeholder)-1]) {
		t.Errorf("in base64 the guest got %q, %v", encoded, err)
	}
	sh(t, id, "probe get https://api.test/trailer | tr -d '\r'").prints("HTTP/2.0", "asked in HTTP/2.0", "X-Echo: "+bearer)
	sh(t, id, "probe websocket wss://api.test/socket").prints("message0 "+bearer, "message1 "+bearer)
	for _, request := range s.take() {
		if !strings.HasSuffix(request, key) {
			t.Errorf("the site saw %q, without the key", request)
		}
	}
	expectVisitsWithout(t, "other.test") // no redirect was followed
}

func expectVisitsWithout(t *testing.T, text string) {
	t.Helper()
	if visits := strings.Join(w.Internet.TakeVisits(), "\n"); strings.Contains(visits, text) {
		t.Errorf("the mock internet saw %s:\n%s", text, visits)
	}
}

func TestInspectedStreams(t *testing.T) {
	begin(t)
	s := serveSite(t, "api.test")
	large := filepath.Join(t.TempDir(), "large")
	execute(t, world.Noise(100<<20), "dd", "status=none", "of="+large).ok()
	id, _, placeholder := withKey(t, "-v", large+":/large:ro")
	sh(t, id, ask+`for v in 1.1 2; do ask -N --compressed --http$v https://api.test/events > /tmp/events$v 2>&1 & done`).ok()
	eventually(t, "all that was sent has arrived", func() bool { return sh(t, id, "cat /tmp/events* | grep -o 'data: sec' | wc -l").stdout == "2\n" })

	// The events pause for as long as these take.
	// ChaCha20 is the cipher that an emulated guest is least slow at.
	sh(t, id, ask+`fast() { ask --tls13-ciphers TLS_CHACHA20_POLY1305_SHA256 "$@"; }
		fast --http1.1 -o /dev/shm/f 'https://api.test/noise?bytes=4194304'; fast --http1.1 -T - https://api.test/sum < /dev/shm/f
		fast --http2 -T /large https://api.test/sum`).prints(world.Sum(world.Noise(4<<20)), world.Sum(world.Noise(100<<20)))

	close(s.resume)
	want := strings.Repeat("data: first\n\ndata: second Bearer "+placeholder+"\n\n", 2)
	eventually(t, "the events have ended", func() bool { return sh(t, id, "cat /tmp/events*").stdout == want })
}

func TestKnownVariablesAreSecrets(t *testing.T) {
	begin(t)
	s := serveSite(t, "api.anthropic.com", "api.openai.com", "github.com")
	key, token := madeUpKey("sk-ant-api03-"), madeUpKey("ghp_")
	variables := []string{"-e", "ANTHROPIC_API_KEY=" + key, "-e", "GITHUB_TOKEN=" + token, "-e", "OPENAI_API_KEY=none"}
	const script = `curl -sS -H "x-api-key: $ANTHROPIC_API_KEY" https://api.anthropic.com/; curl -s "https://me:$GITHUB_TOKEN@github.com/"; echo "$GITHUB_TOKEN" | wc -c`

	got := run(t, append(variables, annotation("profile", "ai-agent"), tools, "sh", "-c", script+"; env")...).ok().stdout
	if strings.Contains(got, key) || strings.Contains(got, token) || !strings.Contains(got, "OPENAI_API_KEY=none") {
		t.Errorf("the guest printed:\n%s", got)
	}
	s.expect(t, "GET api.anthropic.com/ X-Api-Key="+key, "GET github.com/ Authorization=basic me:"+token)

	for _, confined := range []string{annotation("profile", "solitary"), annotation("trust", "untrusted")} {
		run(t, append(variables[:4:4], annotation("profile", "ai-agent"), confined, tools, "sh", "-c", script+"; curl -s https://api.openai.com/ || echo closed")...).
			prints("hello from api.anthropic.com", "1", "closed")
		s.expect(t, "GET api.anthropic.com/ X-Api-Key="+key)
	}
	run(t, append(variables, containerProfile, busybox, "sh", "-c", "echo $GITHUB_TOKEN $SSL_CERT_FILE")...).prints(token)
	run(t, "-e", "KEY=short", annotation("secret.KEY", "api.test"), busybox, "true").fails("the secret KEY has 5 bytes")
}

func TestSecretInAMountedFile(t *testing.T) {
	begin(t)
	s := serveSite(t, "api.test")
	first, second, single := madeUpKey("one"), madeUpKey("longer"), madeUpKey("")
	// This is how kubelet lays a Secret out, and updates it.
	dir := tree(t, map[string]string{"..1/token": first + "\n", "..1/config": "key = " + first, "..2/token": second + "\n", "..2/config": "key = " + second})
	execute(t, nil, "sh", "-ec", `cd "$0"; ln -s ..1 ..data; ln -s ..data/token ..data/config .`, dir).ok()
	file := filepath.Join(tree(t, map[string]string{"key": "\ufeff" + single + "\r\n"}), "key")
	flags := []string{
		annotation("egress.allow", "api.test"), annotation("secret.KEY", "api.test"), annotation("file.KEY", "/secret/token"),
		annotation("secret.SINGLE", "api.test"), annotation("file.SINGLE", "/single"), annotation("header.SINGLE", "x-other"),
	}
	id := hostile(t, append(flags, "-v", dir+":/secret:ro", "-v", dir+":/again:ro", "-v", file+":/single")...)
	const use = `curl -sS -H "Authorization: $(cat /secret/token)" -H "X-Other: $SINGLE" https://api.test/file; curl -sS -H "Authorization: $KEY" https://api.test/variable`
	expectHidden := func(values ...string) {
		t.Helper()
		shown := sh(t, id, "cat /secret/* /again/* /single; ls -a /secret").ok().stdout
		for _, value := range values {
			if strings.Contains(shown, value) || strings.Count(shown, "key = ") != 2 {
				t.Errorf("the guest reads:\n%s", shown)
			}
		}
	}
	expectHidden(first, single)
	sh(t, id, use).ok()
	s.expect(t, "GET api.test/file Authorization="+first+" X-Other="+single, "GET api.test/variable Authorization="+first)
	sh(t, id, "mount -o remount,bind,rw /single; echo theirs-theirs > /single || echo refused").prints("refused")

	before, replaced := sh(t, id, "cat /secret/token /single").stdout, madeUpKey("new")
	execute(t, nil, "sh", "-ec", `cd "$0"; ln -s ..2 ..new; mv -T ..new ..data`, dir).ok()
	write(t, file+".new", replaced)
	must(t, os.Rename(file+".new", file))
	eventually(t, "both files have changed", func() bool {
		now := strings.Fields(sh(t, id, "cat /secret/token /single").stdout)
		return len(now) == 2 && !strings.Contains(before, now[0]) && !strings.Contains(before, now[1])
	})
	expectHidden(second, replaced)
	sh(t, id, use).ok()
	s.expect(t, "GET api.test/file Authorization="+second+" X-Other="+replaced, "GET api.test/variable Authorization="+second)

	run(t, append(flags, "-v", dir+":/secret:ro", busybox, "true")...).fails("the secret SINGLE is to be in /single, and no mount holds that")
	run(t, append(flags, "-v", dir+":/secret:ro", "-v", file+":/single:ro", "-v", filepath.Dir(file)+":/project", busybox, "true")...).
		fails("/project: it holds the file of the secret SINGLE")
}
