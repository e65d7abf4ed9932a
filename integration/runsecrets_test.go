//go:build integration

package integration

import (
	"slices"
	"strings"
	"testing"
)

// setenv replaces one of the developer's variables, or without a value removes it.
func (d *developer) setenv(name, value string) {
	if d.env = slices.DeleteFunc(d.env, func(v string) bool { return strings.HasPrefix(v, name+"=") }); value != "" {
		d.env = append(d.env, name+"="+value)
	}
}

// An agent stores the placeholder that it was given, as `codex login --with-api-key` does.
func TestRunKeepsAPlaceholderStable(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		api := serveSite(t, "api.test")
		d.configure("network.egress_allow = 'api.test'\nsecrets.API_KEY.hosts = 'api.test'")
		const use = `test -e ~/kept || echo "$API_KEY" > ~/kept; test "$API_KEY" = "$(cat ~/kept)"
			curl -fsS -o /dev/null -H "Authorization: Bearer $(cat ~/kept)" https://api.test/`
		expectSent := func(key string) {
			t.Helper()
			d.sh(use).ok()
			if seen := strings.Join(api.take(), "\n"); !strings.Contains(seen, "Bearer "+key) {
				t.Errorf("the server saw %q, want the key %s", seen, key)
			}
		}
		first, longer := madeUpKey("sk-proj-"), madeUpKey("sk-proj-")+"-and-longer"
		for _, key := range []string{first, longer, first, longer} {
			d.setenv("API_KEY", key)
			expectSent(key)
		}

		// A terminal without the variable joins one that has it, and does not bring the VM's first value back.
		term := d.shell()
		d.setenv("API_KEY", "")
		expectSent(longer)
		term.leave(t, 0)

		d.cli("stop").ok()
		d.setenv("API_KEY", longer)
		expectSent(longer)
		d.sh("ls /run/agentvm").prints("inside")
	})
}
