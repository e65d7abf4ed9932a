package layers

import (
	"strings"
	"testing"

	"github.com/agentvm/agentvm/policy"
)

func TestOriginRewrites(t *testing.T) {
	for remote, want := range map[string]string{
		"git@forge.test:Team/App.git":             "https://forge.test/Team/App.git",
		"ssh://git@forge.test/team/app":           "https://forge.test/team/app",
		"ssh://git@forge.test:2222/team/app.git":  "https://forge.test/team/app.git",
		"gitea@forge.test:team/app.git":           "https://forge.test/team/app",
		"forge.test:team/app":                     "https://forge.test/team/app",
		"ssh://git@ssh.github.com:443/team/app":   "https://github.com/team/app",
		"ssh://git@forge.test:7999/team/app.git":  "https://forge.test/scm/team/app",
		"git@ssh.dev.azure.com:v3/org/My%20P/app": "https://dev.azure.com/org/my%20p/_git/app",
		"https://me:password@forge.test/team/app": "https://me:password@forge.test/team/app",
	} {
		s := &Stack{narrow: true, Checkout: Checkout{Origin: originKey(remote), remote: remote}}
		s.pin = s.Checkout.claim()
		got, longest := remote, 0
		for _, r := range s.OriginRewrites(policy.Network{}) {
			if rest, ok := strings.CutPrefix(remote, r.InsteadOf); ok && len(r.InsteadOf) > longest {
				got, longest = r.Base+rest, len(r.InsteadOf)
			}
		}
		if got != want {
			t.Errorf("%s is rewritten to %s, want %s", remote, got, want)
		}
		ssh, err := policy.ParseRule(s.pin.sshServer())
		if rewrites := s.OriginRewrites(policy.Network{Allow: []policy.Rule{ssh}}); err != nil || len(rewrites) > 0 {
			t.Errorf("%s is rewritten though SSH is open: %v, %v", remote, rewrites, err)
		}
	}
}
