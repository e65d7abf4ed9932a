//go:build integration

package integration

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/agentvm/agentvm/integration/world"
)

// withStandInForClaude gives the image a claude that runs its last argument as a script.
func (d *developer) withStandInForClaude() {
	d.serveImages(func(string, string) world.ImageSpec {
		image := developersImage(d.t)
		image.Files["/bin/claude"] = "#!/bin/sh\nshift; exec sh -ec \"$1\"\n"
		return image
	})
	d.configure("image = 'images.test/claude:latest'")
}

// expectNowhere searches the running guest's memory, its home, and all that agentvm and containerd have written.
// containerd's own record of a container holds those of its variables, which inSpec lists.
func (d *developer) expectNowhere(values []string, inSpec ...string) {
	d.t.Helper()
	found := map[string][]byte{"the guest's memory": guestMemory(d.t)}
	if d.account == nil {
		found = traces(d.t)
	}
	if !bytes.Contains(found["the guest's memory"], []byte("agentvm")) {
		d.t.Error("the dump of the guest's memory lacks even a placeholder")
	}
	for _, value := range slices.Concat(values, inSpec) {
		for place, data := range found {
			isSpec := strings.HasSuffix(place, "/config.json") || strings.HasSuffix(place, "/meta.db")
			// The sessions themselves are the user's processes, with the user's environment.
			if bytes.Contains(data, []byte(value[len(value)-20:])) && !strings.HasPrefix(place, "agentvm's") && (!isSpec || !slices.Contains(inSpec, value)) {
				d.t.Errorf("%s holds %s", place, value)
			}
		}
		d.execute(nil, "sh", "-c", `grep -rlsF -D skip -e "$0" ~/.local/share/agentvm/homes ~/.local/state/agentvm "${XDG_RUNTIME_DIR:-/run}/agentvm/sandboxes"; true`, value).prints()
	}
}

func TestKeyGoesOnlyToItsGateway(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		d.withStandInForClaude()
		s, key, tenant := serveSite(t, "gateway.test", "api.anthropic.com"), madeUpKey("sk-"), madeUpKey("")
		plain := slices.Clone(d.env)
		d.env = append(d.env, "ANTHROPIC_API_KEY="+key, "ANTHROPIC_CUSTOM_HEADERS=X-Other: "+tenant)

		// The project asks for the gateway, which takes approval.
		d.write("agentvm.env", "ANTHROPIC_BASE_URL=https://gateway.test/team\n")
		d.cli("run", "claude", "--", "true").fails(`"https://gateway.test/team", and so send your API key`)
		d.cli("trust", "--yes").ok()
		const send = `send() { curl -fsS -o /dev/null -H "X-Api-Key: $ANTHROPIC_API_KEY" -H "$ANTHROPIC_CUSTOM_HEADERS" "$@"; }; send "$ANTHROPIC_BASE_URL/v1/messages"; `
		sent := "GET gateway.test/team/v1/messages X-Api-Key=" + key + " X-Other=" + tenant
		d.cli("run", "claude", "--", send+`for url in api.anthropic.com/v1/messages gateway.test/other-team gateway.test/team/../other-team; do
			if send --path-as-is https://$url; then exit 1; fi; done
			! curl -fsS -H 'X-Api-Key: a-strangers-key' "$ANTHROPIC_BASE_URL/v1/messages"`).ok()
		s.expect(t, sent)

		// The same from the environment. A second terminal that has none of it joins the first.
		d.onHost("rm agentvm.env").ok()
		d.env = append(d.env, "ANTHROPIC_BASE_URL=https://gateway.test/team")
		first := d.shell()
		d.env = plain
		d.sh(send).ok()
		s.expect(t, sent)
		d.expectNowhere(nil, key, tenant)

		// One with a key of its own is not given the first one's gateway for it.
		d.env = append(slices.Clone(plain), "ANTHROPIC_API_KEY="+madeUpKey("sk-"))
		d.sh(send).fails("lacks this run's provider")
		s.expect(t)
		first.leave(t, 0)
	})
}

const bedrockHost = "bedrock-runtime.eu-west-1.amazonaws.com"

var signedHeaders = regexp.MustCompile(`SignedHeaders=([^,]+)`)

// signedFor passes on the requests that have a valid signature for Bedrock in eu-west-1.
func signedFor(t *testing.T, key aws.Credentials, next http.Handler) http.HandlerFunc {
	return func(out http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		again, _ := http.NewRequestWithContext(r.Context(), r.Method, "https://"+r.Host+r.RequestURI, bytes.NewReader(body))
		if signed := signedHeaders.FindStringSubmatch(r.Header.Get("Authorization")); signed != nil {
			for name := range strings.SplitSeq(signed[1], ";") {
				if values := r.Header.Values(name); len(values) > 0 {
					again.Header[http.CanonicalHeaderKey(name)] = values
				}
			}
		}
		at, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
		sum := sha256.Sum256(body)
		err := v4.NewSigner().SignHTTP(r.Context(), key, again, hex.EncodeToString(sum[:]), "bedrock", "eu-west-1", at)
		if got, want := r.Header.Get("Authorization"), again.Header.Get("Authorization"); err != nil || got != want || r.Header.Get("X-Amz-Security-Token") != key.SessionToken {
			t.Errorf("%s is signed\n%s, want\n%s (%v)", r.RequestURI, got, want, err)
			out.WriteHeader(http.StatusForbidden)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(out, r)
	}
}

// withAWSProfile gives the developer one whose credentials come from a process, and keeps the SDK away from any metadata service.
func (d *developer) withAWSProfile() aws.Credentials {
	key := aws.Credentials{AccessKeyID: madeUpKey("ASIA"), SecretAccessKey: madeUpKey(""), SessionToken: madeUpKey("")}
	d.write("~/.aws/issued", fmt.Sprintf(`{"Version": 1, "AccessKeyId": %q, "SecretAccessKey": %q, "SessionToken": %q}`, key.AccessKeyID, key.SecretAccessKey, key.SessionToken))
	d.write("~/.aws/config", "[profile work]\nregion = eu-west-1\ncredential_process = cat "+d.home+"/.aws/issued\n")
	d.env = append(d.env, "AWS_PROFILE=work", "AWS_EC2_METADATA_DISABLED=true")
	return key
}

func TestSecretsFromCommandsAndFromAWS(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		d.withStandInForClaude()
		key, bedrock := d.withAWSProfile(), &site{}
		t.Cleanup(w.Internet.Host(bedrockHost, signedFor(t, key, bedrock)))
		// The server takes only the token that was issued last.
		var current atomic.Value
		issue := func(token string) string { current.Store(token); d.write("~/token", token+"\n"); return token }
		t.Cleanup(w.Internet.Host("api.test", http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer "+current.Load().(string) {
				out.WriteHeader(http.StatusUnauthorized)
			}
			fmt.Fprintln(out, r.Header.Get("Authorization"))
		})))
		d.env = append(d.env, "CLAUDE_CODE_USE_BEDROCK=1")
		flags := []string{"--egress-allow", "api.test", "--secret", "KEY=api.test", "--secret-command", "KEY=echo >> ~/runs; cat ~/token"}
		d.cli(slices.Concat([]string{"run", "claude"}, flags, []string{"--", "true"})...).fails("the command of the secret KEY failed")

		tokens := []string{issue(madeUpKey(""))}
		d.cli(slices.Concat([]string{"run", "claude"}, flags, []string{"--", `sign() { curl -fsS --aws-sigv4 aws:amz:$AWS_REGION:bedrock -u $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY "$@"; }
			sign -d '{}' https://` + bedrockHost + `/model/arn%3Aaws%3Abedrock%3Aeu-west-1%3A1%3Ainference-profile%2Fmodel/invoke
			! sign -d '{}' https://` + bedrockHost + `/async-invoke`})...).ok()
		if seen := bedrock.take(); len(seen) != 1 || !strings.Contains(seen[0], "inference-profile%2Fmodel/invoke") {
			t.Errorf("Bedrock saw %q", seen)
		}

		first := d.shell(flags...)
		d.onHost(": > ~/runs").ok()
		const use = ask + "ask -f https://api.test/"
		d.sh(use).ok().has("Bearer agentvm")
		d.onHost("wc -l < ~/runs").prints("0") // a session that joins does not run it

		// The server rejects the first token. The next one says when it expires, and is replaced before that with no rejection.
		expiry := time.Now().Add(20 * time.Second)
		tokens = append(tokens, issue("e30."+base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp": %d}`, expiry.Unix()))+"."+madeUpKey("")))
		d.sh(use + " || " + use).ok()
		tokens = append(tokens, issue(madeUpKey("")))
		must(t, world.Eventually(t.Context(), time.Minute, func() error {
			if time.Now().Before(expiry) {
				return fmt.Errorf("the token lasts until %s", expiry)
			}
			return nil
		}))
		d.sh(use).ok()
		d.expectNowhere(append(tokens, key.AccessKeyID, key.SecretAccessKey, key.SessionToken))
		first.leave(t, 0)
	})
}
