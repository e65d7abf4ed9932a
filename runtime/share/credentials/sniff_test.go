package credentials

import (
	"strings"
	"testing"
)

func TestEachLineThatHidesAValueLooksSensitive(t *testing.T) {
	for file, text := range samples {
		for line := range strings.Lines(text) {
			// A line that starts a longer value, or has one in prose, is left to the search in the background.
			if plain := marked.ReplaceAllString(line, "$1"); plain != line && !strings.HasPrefix(line, "# the") && !LooksSensitive(plain) {
				t.Errorf("%s: %q", file, plain)
			}
		}
	}
	for _, text := range []string{pemKey, token + "\n", "db.test:5432:app:me:hunter2\n", "machine a.test\n  password hunter2\n", `{"terraform_version": "1"}`} {
		if !LooksSensitive(text) {
			t.Errorf("%q", text)
		}
	}
}

func TestCommonFilesNeedNoSearch(t *testing.T) {
	for _, text := range []string{
		"", "node_modules\n.env\n", pemCert, "\x7fELF\x00TOKEN=" + token, "all:\n\tgo build -o=bin/app ./...\n", "Enter the password when asked.\n",
		`{"name": "a", "author": "Me <me@a.test>", "keywords": ["a"], "paths": {"a": "b"}, "packageManager": "pnpm@9.0.0+sha512.` + random + `", "homepage": "https://a.test"}`,
	} {
		if LooksSensitive(text) {
			t.Errorf("%q", text)
		}
	}
}

func TestAReviewerGuessesTheRuleOfALinksTarget(t *testing.T) {
	for _, file := range []string{"/.env", "/.npmrc", "/.mcp.json"} {
		onHost := sample(file)
		edited := viewOf(volume(), file, onHost, nil).Text + "\n"
		if review, err := NewReview(GuessRule(onHost, edited), onHost, edited); err != nil || review.Applied != onHost+"\n" {
			t.Errorf("%s is applied as %q (%v)", file, review.Applied, err)
		}
	}
	if GuessRule("API_KEY=hunter2\n", "") != envRule || !GuessRule("#!/bin/sh\nTOKEN=abc123\ncurl a.test\n", "").IsZero() {
		t.Error("a removed file is not told by its shape")
	}
}

func FuzzSniff(f *testing.F) {
	f.Add(sample("/.env"), "A_URL=${B}\nB=http://localhost")
	f.Fuzz(func(t *testing.T, a, b string) {
		LooksSensitive(a)
		GuessRule(a, b)
		if err := routesOf(a).check(routesOf(a), []routes{routesOf(b)}); err != nil {
			t.Errorf("a file that has not changed: %v", err)
		}
	})
}
