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

func TestHarmlessConfigs(t *testing.T) {
	const before = "[core]\n\tbare = false\n\tpager = less\n[alias]\n\tst = status\n"
	for after, want := range map[string]bool{
		before + "[user]\nname = A":                                true,
		"\ufeff" + strings.ReplaceAll(before, "\n", " \r\n"):       true,
		before + "[remote \"o\"]\nurl = git@forge.test:a/b.git":    true,
		before + "[remote \"o\"]\nurl = https://forge.test/a":      true,
		before + "[branch \"a.b\"]\nremote = o\nmerge = refs/a":    true,
		before + "[remote \"o\"]\nurl = ext::sh":                   false,
		before + "[remote \"o\"]\nurl = helper://a":                false,
		before + "[remote \"o\"]\nurl = ssh://-oProxyCommand=sh/a": false,
		before + "[remote \"o\"]\nvcs = helper":                    false,
		before + "[submodule \"s\"]\nupdate = !sh":                 false,
		before + "[user]name = \"a\"\n[core]editor=sh":             false,
		before + "[user]\nname = a\r[core]editor=sh":               false,
		before + "[includeIf \"onbranch:a\"]\npath = x":            false,
		before + "[user\n":                                 false,
		strings.Replace(before, "less", "sh", 1):           false,
		strings.Replace(before, "\tpager = less\n", "", 1): false,
		before + strings.Repeat("#\n", maxText):            false,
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
