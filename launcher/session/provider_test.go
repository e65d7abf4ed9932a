package session

import "testing"

func TestAnInheritedKeyStaysWithItsProvider(t *testing.T) {
	l := &Launcher{inherited: []string{"GH_TOKEN", "ANTHROPIC_API_KEY"}, inheritedFrom: "gateway.test:443"}
	for _, c := range []struct {
		provider, secret string
		ok               bool
	}{
		{"gateway.test:443", "ANTHROPIC_API_KEY", true}, {"", "ANTHROPIC_API_KEY", false}, {"other.test:443", "ANTHROPIC_API_KEY", false},
		{"", "OPENAI_API_KEY", true}, {"", "GH_TOKEN", true},
	} {
		if err := l.checkInherited(state{Provider: c.provider, Secrets: []string{c.secret}}); (err == nil) != c.ok {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
