package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestSecretsOfARun(t *testing.T) {
	n := testNode(t)
	n.Ceilings = map[Tier]string{Collaborator: "limits"}
	for words, want := range map[string]string{
		"ANTHROPIC_API_KEY": "[api.anthropic.com:443] X-Api-Key []",
		"ANTHROPIC_API_KEY secret.ANTHROPIC_API_KEY=llm.test": "[llm.test] X-Api-Key []",
		"ANTHROPIC_API_KEY file.ANTHROPIC_API_KEY=/k":         "[api.anthropic.com:443] X-Api-Key [/k]",
		"ANTHROPIC_API_KEY profile=container":                 "none",
		"ANTHROPIC_API_KEY profile=container trust=untrusted": "[api.anthropic.com:443] X-Api-Key []",
		"ANTHROPIC_API_KEY CRI":                               "[] X-Api-Key [] removed",
		"GITLAB_TOKEN":                                        "[gitlab.com:443] Private-Token [] basic",
		"GITEA_TOKEN":                                         "[] Authorization [] basic",
		"GH_TOKEN profile=solitary":                           "[] Authorization [] basic removed",
		"KEY secret.KEY=@anthropic":                           "[api.anthropic.com:443] X-Api-Key []",
		"KEY secret.KEY=a.test header.KEY=x-token":            "[a.test] X-Token []",
		"KEY CRI secret.KEY=a.corp.test,b.test":               "[a.corp.test] Authorization [] basic",
		"OTHER CRI secret.OTHER=a.corp.test file.OTHER=/k":    "[] Authorization [/k] basic removed",
	} {
		name, words, _ := strings.Cut(words, " ")
		run, err := n.Admit(launch(words))
		if err != nil {
			t.Fatal(err)
		}
		got := "none"
		if i := slices.IndexFunc(run.Secrets, func(s Secret) bool { return s.Name == name }); i >= 0 {
			s := run.Secrets[i]
			got = fmt.Sprint(s.Hosts, " ", s.Header, " ", s.Files, map[bool]string{true: " basic"}[s.Basic], map[bool]string{true: " removed"}[s.Removed])
		}
		if got != want {
			t.Errorf("%s under %s: got %s, want %s", name, words, got, want)
		}
		if kept := len(run.Environment([]string{name + "=value"})) == 1; kept == strings.HasSuffix(want, "removed") {
			t.Errorf("%s under %s: kept = %v", name, words, kept)
		}
	}
}

func TestForgeTokensAreDeniedUnderSolitary(t *testing.T) {
	run, err := Node{}.Admit(launch("profile=solitary"))
	for name, known := range knownSecrets {
		if err != nil || known.forge && !run.denied[name] {
			t.Errorf("%s is not denied: %v", name, err)
		}
	}
}

func TestLiveChanges(t *testing.T) {
	run, err := Node{}.Admit(launch("CRI egress.deny=never.test"))
	if err != nil {
		t.Fatal(err)
	}
	var past Change
	for _, step := range []struct{ allow, deny, want string }{
		{"a.test", "", "[a.test] [never.test]"},
		{"", "a.test .b.test", "[] [never.test a.test .b.test]"},
		{"x.b.test", "", "it is denied by .b.test"},
		{"never.test", "", "it is denied by never.test"},
		{"10.0.0.0/8", "", "the collaborator tier's ceiling does not allow"},
		{"a.test [2001:db8::1]:22", "", "[a.test [2001:db8::1]:22] [never.test .b.test]"},
	} {
		change, rest, err := Change{Allow: mustRules(step.allow), Deny: mustRules(step.deny)}.Annotations().CutChange()
		if err != nil || len(rest) > 0 {
			t.Fatal(rest, err)
		}
		n, err := run.Changed(past, change)
		got := fmt.Sprint(err)
		if err == nil {
			got, past = fmt.Sprint(n.Allow, n.Deny), past.Then(change)
		}
		if !strings.Contains(got, step.want) {
			t.Errorf("%+v: got %s", step, got)
		}
	}
}
