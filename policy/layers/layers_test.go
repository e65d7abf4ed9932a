package layers

import (
	"strings"
	"testing"

	"github.com/agentvm/agentvm/policy"
)

func TestOriginKey(t *testing.T) {
	for want, addresses := range map[string][]string{
		"forge.test/team/repo": {
			"https://forge.test/team/repo", "https://user:password@Forge.test:8443/Team/Repo.git/", "git@forge.test:team/repo.git",
			"ssh://git@forge.test:2222/team/repo.git", "forge.test:/team/repo", "https://forge.test/../../team/repo",
		},
		"local/srv/Repo": {"/srv/Repo.git", "file:///srv/Repo"},
		"":               {"", "../repo", "..:x", "https://../x"},
	} {
		for _, address := range addresses {
			if got := originKey(address); got != want {
				t.Errorf("%q: got %q, want %q", address, got, want)
			}
		}
	}
}

func TestEnvFile(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeff# comment\r\n\r\nA=1\r\n export B = two words  # why\r\n": "A=1;B=two words;",
		`A="x # y" # why` + "\nB='\"'\nC=\nD=a#b=$HOME${X}\\n":           `A=x # y;B=";C=;D=a#b=$HOME${X}\n;`,
		"A=1\nhunter2":   "f.env:2: expected KEY=value",
		"A=\"one\ntwo\"": "f.env:1: a quoted value must end",
		"# c\rB=2":       "f.env:1: lines must end",
		"A B=1":          `f.env:1: "A B" is not a variable's name`,
		"A=caf\xe9":      "f.env:1: the text is not UTF-8",
	} {
		ss, err := parseFile(policy.Source{Place: "f.env"}, []byte(text))
		var got string
		for _, s := range ss {
			got += s.Name + "=" + s.Value + ";"
		}
		if err == nil && got != want || err != nil && !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

// An agent can write both.
func FuzzEnvFileAndOrigin(f *testing.F) {
	f.Add("export A='b' # c\n")
	f.Add("git@forge.test:team/../repo.git")
	f.Fuzz(func(t *testing.T, text string) {
		ss, _ := parseEnvFile(policy.Source{}, []byte(text))
		for _, s := range ss {
			if s.Name == "" || strings.ContainsAny(s.Name, "= \n") || strings.Contains(s.Value, "\n") {
				t.Errorf("%q gave %q=%q", text, s.Name, s.Value)
			}
		}
		if dir := (Dirs{Config: "/c"}).Repository(originKey(text)); !policy.Within("/c/repos", dir) {
			t.Errorf("%q leads to %s", text, dir)
		}
	})
}
