package hostsecret

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentvm/agentvm/policy/providers"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == AWSCommand {
		if err := PrintAWSCredentials(context.Background(), os.Stdout, os.Args[2]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

// issuer is a command that prints a file, with a clock of its own.
type issuer struct {
	*testing.T
	dir    string
	config Config
	values Values
	now    time.Time
}

func newIssuer(t *testing.T, first string) *issuer {
	i := &issuer{T: t, dir: t.TempDir(), now: time.Now()}
	i.values.now = func() time.Time { return i.now }
	i.config.Environ = []string{"PATH=" + os.Getenv("PATH"), "DIR=" + i.dir}
	for _, name := range []string{"KEY", "TWIN"} {
		i.config.Add(name, Origin{Command: `echo >> "$DIR/runs"; cat "$DIR/token"`})
	}
	i.issue(first)
	// The config travels as JSON.
	var sent Config
	fetched := i.config
	fetched.Sources = []Source{i.config.Sources[0]}
	i.must(fetched.Fetch(t.Context(), io.Discard))
	data, err := json.Marshal(fetched)
	i.must(err)
	i.must(json.Unmarshal(data, &sent))
	i.values.Configure(sent)
	return i
}

func (i *issuer) must(err error) {
	if i.Helper(); err != nil {
		i.Fatal(err)
	}
}

func (i *issuer) issue(token string) {
	i.must(os.WriteFile(filepath.Join(i.dir, "token"), []byte("\ufeff"+token+"\r\n"), 0o600))
}

func (i *issuer) expect(name, want string, runs int) {
	i.Helper()
	got, err := i.values.Get(i.Context(), name)
	log, _ := os.ReadFile(filepath.Join(i.dir, "runs"))
	if err != nil || got.Value != want || len(log) != runs {
		i.Errorf("got %q (%v) after %d runs, want %q after %d", got.Value, err, len(log), want, runs)
	}
}

func jwt(expiry time.Time) string {
	return "e30." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp": %d}`, expiry.Unix())) + ".signature"
}

func TestTokenIsRenewedOnceBeforeItExpires(t *testing.T) {
	first := jwt(time.Now().Add(time.Hour))
	i := newIssuer(t, first)
	i.issue("second-token")
	i.now = i.now.Add(58 * time.Minute)
	i.expect("KEY", first, 1)
	i.now = i.now.Add(90 * time.Second)
	var requests sync.WaitGroup
	for range 8 {
		requests.Go(func() { i.expect("TWIN", "second-token", 2) })
	}
	requests.Wait()
	i.now = i.now.Add(1000 * time.Hour)
	i.expect("KEY", "second-token", 2)
}

func TestRejectionsRenewAtABoundedRate(t *testing.T) {
	i := newIssuer(t, "first-token")
	i.values.Reject("KEY", "an older token")
	i.expect("KEY", "first-token", 1)
	for n := range 20 {
		i.values.Reject("KEY", "first-token")
		i.expect("KEY", "first-token", 1+min(n+1, extraRunBurst))
	}
	i.issue("second-token")
	i.now = i.now.Add(extraRunInterval)
	i.expect("KEY", "second-token", 2+extraRunBurst)
}

func TestFailedRenewalKeepsTheValue(t *testing.T) {
	i := newIssuer(t, "ya29.first-token")
	i.issue("")
	i.now = i.now.Add(time.Hour)
	for n := range 20 {
		i.expect("KEY", "ya29.first-token", 2+min(n, extraRunBurst))
	}
}

func TestJoiningSessionKeepsTheValue(t *testing.T) {
	i := newIssuer(t, "first-token")
	i.issue("second-token")
	i.values.Configure(i.config)
	i.expect("KEY", "first-token", 1)
	// A keeper that has started again runs the command itself.
	i.values.entries = nil
	i.values.Configure(i.config)
	i.expect("KEY", "second-token", 2)
	if _, err := i.values.Get(t.Context(), "OTHER"); !errors.Is(err, ErrUnknown) {
		t.Errorf("an unknown secret gave %v", err)
	}
}

func TestErrorsDoNotQuoteTheOutput(t *testing.T) {
	for command, want := range map[string]string{
		`echo $WORD; exit 3`: "exit status 3", `echo $WORD; echo $WORD`: "line break", `true`: "has 0 bytes", `while echo $WORD; do :; done`: "printed more than",
	} {
		c := Config{Environ: []string{"WORD=made-up-value"}}
		c.Add("KEY", Origin{Command: command})
		if err := fmt.Sprint(c.Fetch(t.Context(), io.Discard)); !strings.Contains(err, want) || !strings.Contains(err, "secret KEY") || strings.Contains(err, "made-up") {
			t.Errorf("%s: got %s, want %s", command, err, want)
		}
	}
}

func TestAWSCredentialsComeFromTheSDK(t *testing.T) {
	file := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(file, []byte(`[profile work]
credential_process = echo '{"Version": 1, "AccessKeyId": "ASIAMADEUP", "SecretAccessKey": "made-up", "SessionToken": "session", "Expiration": "2100-01-01T00:00:00Z"}'
[profile broken]
credential_process = echo '{"SecretAccessKey": "made-up",'
`), 0o600); err != nil {
		t.Fatal(err)
	}
	fetch := func(profile string, stderr io.Writer) (Config, error) {
		c := Config{Environ: []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "AWS_CONFIG_FILE=" + file, "AWS_EC2_METADATA_DISABLED=true"}}
		c.Add(providers.AWSAccessKey, Origin{AWS: &providers.AWS{Service: "bedrock", Region: "eu-west-1", Env: []string{"AWS_PROFILE=" + profile}}})
		err := c.Fetch(t.Context(), stderr)
		return c, err
	}
	c, err := fetch("work", io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(c.Variables(), " "); got != "AWS_ACCESS_KEY_ID=ASIAMADEUP AWS_SECRET_ACCESS_KEY=made-up AWS_SESSION_TOKEN=session" || c.Sources[0].First.RenewAt.Year() != 2099 {
		t.Errorf("got %s, to be renewed at %s", got, c.Sources[0].First.RenewAt)
	}
	var stderr strings.Builder
	if _, err := fetch("broken", &stderr); err == nil || !strings.Contains(stderr.String(), "credential_process") || strings.Contains(stderr.String(), "made-up") {
		t.Errorf("a broken profile gave %v, and printed %q", err, &stderr)
	}
}
