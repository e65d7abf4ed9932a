package printable

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestLine(t *testing.T) {
	for text, want := range map[string]string{
		" plain \"naïve\" text\r\n": `plain "naïve" text`,
		"\x1b]0;title\a":            `\x1b]0;title\a`,
		"one\n::workflow command":   `one\n::workflow command`,
		"\u202egnp.exe\x9b":         `\u202egnp.exe\x9b`,
	} {
		if got := Line(text); got != want {
			t.Errorf("Line(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestTailKeepsTheLastLines(t *testing.T) {
	var tail Tail
	for i := range 100 {
		fmt.Fprintf(&tail, "%d\r\n\n", i)
	}
	fmt.Fprint(&tail, "un")
	fmt.Fprint(&tail, "finished")
	if got := tail.Lines(); len(got) != tailLines+1 || !slices.Equal(got[tailLines-1:], []string{"99", "unfinished"}) {
		t.Errorf("got %q", got)
	}
}

func FuzzTail(f *testing.F) {
	f.Add([]byte("a\x1b[2J\xff\n"+strings.Repeat("é", 2*MaxBytes)), uint8(3))
	f.Fuzz(func(t *testing.T, data []byte, step uint8) {
		var tail Tail
		for chunk := range slices.Chunk(data, int(step)+1) {
			_, _ = tail.Write(chunk)
		}
		for _, line := range tail.Lines() {
			if len(line) > 4*MaxBytes+3 || !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return !strconv.IsPrint(r) }) {
				t.Errorf("%q is not a bounded, printable line", line)
			}
		}
	})
}
