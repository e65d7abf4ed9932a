package writeback

import (
	"io"
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"
)

func section(text string) *io.SectionReader {
	return io.NewSectionReader(strings.NewReader(text), 0, int64(len(text)))
}

// Whatever the parser takes, git reads in the same way.
func TestParserAgreesWithGit(t *testing.T) {
	pieces := []string{
		"[core]", "[Remote \"O\\\"x\"]", "[a.B]", "\n", "\n", "\n", "\r\n", "\nkey = ", "\nKey=", "\nbare\n", " ", "\"", "\\\n", "\\n", "\\\\", "\\\"", "#", ";", "value", "[", "]", "=", "\\", "\r",
	}
	random, taken := rand.New(rand.NewPCG(1, 2)), 0
	for range 1500 {
		text := "[s]\nk = "
		for range random.IntN(10) {
			text += pieces[random.IntN(len(pieces))]
		}
		entries, err := parseConfig(text)
		if err != nil {
			continue
		}
		taken++
		got := ""
		for _, e := range entries {
			if got += e.key; !e.bare {
				got += "\n" + e.value
			}
			got += "\x00"
		}
		git := exec.CommandContext(t.Context(), "git", "config", "--file", "-", "--list", "-z")
		git.Stdin = strings.NewReader(text)
		// What git refuses runs nothing.
		if want, err := git.Output(); err == nil && got != string(want) {
			t.Errorf("%q: got %q, and git %q", text, got, want)
		}
	}
	if taken < 300 {
		t.Errorf("only %d were taken", taken)
	}
}

func configIsHarmless(before, after *io.SectionReader) bool {
	return New(emptyHost{}, "/app", "/app", nil, nil).configClass("/app/.git/config", "git").Harmless(before, after)
}

// emptyHost has no files.
type emptyHost struct{ Host }

func (emptyHost) Unlisted() string { return "" }

func (emptyHost) Kind(string) Kind     { return Absent }
func (emptyHost) Read(string) string   { return "" }
func (emptyHost) List(string) []string { return nil }
func (emptyHost) Tops() []string       { return nil }

func TestRemotesKeepTheirAddresses(t *testing.T) {
	remote := func(name, url string) string {
		return "[remote \"" + name + "\"]\nurl = " + url + "\nfetch = +refs/heads/*:refs/remotes/" + name + "/*\n"
	}
	one := remote("origin", "https://forge.test/mine")
	two := one + remote("upstream", "https://forge.test/public")
	for _, c := range []struct {
		before, after string
		want          bool
	}{
		{one, remote("renamed", "https://forge.test/mine"), true},
		{one, "", true},
		{one, one + "[branch \"a.b\"]\nremote = origin\nmerge = refs/heads/a", true},
		{one + "[branch \"pr\"]\nmerge = refs/pull/1/head", one, true},
		{"", one, false},
		{one, two, false},
		{one, one + "pushurl = https://forge.test/other", false},
		{one + "pushurl = none", one, false},
		{one, remote("origin", "/home/me/other"), false},
		{two, remote("origin", "https://forge.test/public"), false},
		{one, one + "push = refs/*:refs/*", false},
		{one, one + "fetch = +refs/pull/1/head:refs/remotes/origin/main", false},
		{one, one + "fetch = +refs/heads/a:refs/heads/main", false},
		{one, one + "[branch \"main\"]\nremote = https://forge.test/other", false},
		{one, one + "[remote]\npushDefault = ../other", false},
		{one, one + "[branch \"main\"]\nmerge = refs/pull/1/head", false},
		{one, one + "[push]\ndefault = matching", false},
		{one, one + "[submodule \"s\"]\nurl = https://forge.test/other", false},
		{one, one + "[url \"https://other.test\"]\ninsteadOf = https://forge.test", false},
	} {
		if got := configIsHarmless(section(c.before), section(c.after)); got != c.want {
			t.Errorf("from %q to %q: got %v", c.before, c.after, got)
		}
	}
}

func TestHarmlessConfigs(t *testing.T) {
	const before = "[core]\n\tbare = false\n\tpager = less\n[alias]\n\tst = status\n"
	for after, want := range map[string]bool{
		before + "[user]\nname = A":                                true,
		"\ufeff" + strings.ReplaceAll(before, "\n", " \r\n"):       true,
		before + "[remote \"o\"]\nurl = ext::sh":                   false,
		before + "[remote \"o\"]\nurl = helper://a":                false,
		before + "[remote \"o\"]\nurl = ssh://-oProxyCommand=sh/a": false,
		before + "[remote \"o\"]\nvcs = helper":                    false,
		before + "[submodule \"s\"]\nupdate = !sh":                 false,
		before + "[user]name = \"a\"\n[core]editor=sh":             false,
		before + "[user]\nname = a\r[core]editor=sh":               false,
		before + "[includeIf \"onbranch:a\"]\npath = x":            false,
		before + "[user\n":                                         false,
		strings.Replace(before, "less", "sh", 1):                   false,
		strings.Replace(before, "\tpager = less\n", "", 1):         false,
		before + strings.Repeat("#\n", maxText):                    false,
	} {
		if got := configIsHarmless(section(before), section(after)); got != want {
			t.Errorf("%.200q: got %v", after, got)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add("[a \"b\\\"\"]\nc = \"d\\\n e\" # f\r\ng\n[user]name=x")
	f.Fuzz(func(t *testing.T, text string) {
		_, err := parseConfig(text)
		if same := configIsHarmless(section(text), section(text)); same != (err == nil) && len(text) <= maxText {
			t.Errorf("it is harmless beside itself: %v, with the error %v", same, err)
		}
		if configIsHarmless(section(text), section(text+"\n\n[core]\nfsmonitor = sh\n")) {
			t.Error("a program was added")
		}
	})
}
