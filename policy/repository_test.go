package policy

import (
	"strings"
	"testing"
)

func TestParseRepository(t *testing.T) {
	for text, want := range map[string]string{
		"https://GitHub.com/Acme/App.git/": "github.com/acme/app", "git.test:8443/a/b/**": "git.test:8443/a/b/**", "git.test:443/My%20App": "git.test/my%20app",
		"*": "*", "None": "none", "github.com": "write HOST/PATH", "*.git.test/a": "one host", "git.test/a/../b": `".." cannot be`, "git.test/a/[b]": "cannot be",
	} {
		if got, err := parseRepository(text); err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %s, %v; want %s", text, got, err, want)
		}
	}
}

func TestRepositoryMatches(t *testing.T) {
	for pair, want := range map[string]bool{
		"acme/app Acme/APP.git": true, "acme/* acme/lib": true, "acme/** acme/a/b/c": true, "acme/** acme/a": true, "acme/app-* acme/app-x": true,
		"acme/app acme/app2": false, "acme/app acme/app/x": false, "acme/* acme/a/b": false, "acme/** acme": false, "acme/** other/acme/a": false,
		"acme/** acme/a/-/raw": false, "acme/* acme/.git": false, "acme/app acme/app.git.git": false, "acme/app acme/app.wiki": false, "acme/kit acme/\u212ait": false,
	} {
		pattern, path, _ := strings.Cut(pair, " ")
		r, err := ParseRepository("git.test/" + pattern)
		if err != nil || r.Matches(strings.Split(path, "/")) != want {
			t.Errorf("%s: want %v (%v)", pair, want, err)
		}
	}
}

// An agent can write the origin's URL.
func FuzzRepository(f *testing.F) {
	for _, seed := range []string{"github.com/acme/app", "gitlab.com/a/**", "[2001:db8::1]:8443/My%20App/_git/x", "bitbucket.org/a/*"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := ParseRepository(text)
		if err != nil {
			return
		}
		if again, err := ParseRepository(r.String()); err != nil || again.String() != r.String() {
			t.Fatalf("%q is written %q, and read back as %q, %v", text, r, again, err)
		}
		for variable := range forgeTokens {
			for _, grant := range r.TokenGrants(variable) {
				if _, err := ParseRequestRule(grant); err != nil || len(splitList(grant)) != 1 {
					t.Fatalf("%q gives the grant %q: %v", text, grant, err)
				}
			}
		}
	})
}
