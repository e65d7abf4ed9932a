package terminal

import (
	"bytes"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func filtered(input string, chunk int, clipboard bool) string {
	var out bytes.Buffer
	f := Filter{to: &out, clipboard: clipboard}
	for part := range slices.Chunk([]byte(input), chunk) {
		_, _ = f.Write(part) // a buffer does not fail
	}
	return out.String()
}

var kept = []string{
	"plain\ttext\r\n\a\b", "Ý ✳ 日本 🙂 \ufffd", "\x1b[1;38:2::1:2:3m\x1b[m\x1b[2J\x1b[3;4H\x1b[?25l\x1b[?1049h\x1b[?1000;1006h\x1b[?2026h",
	"\x1b7\x1b8\x1b(0q\x1b(B\x1bM\x1b[5 q", "\x1b[c\x1b[>c\x1b[>0q\x1b[6n\x1b[?996n\x1b[?u\x1b[>1u\x1b[<u\x1b[>4;2m\x1b[?2026$p\x1b[14t\x1b[22;0;0t",
	"\x1b]0;✳ Claude Code\a", "\x1b]8;id=1;https://a.test/?b;c\x1b\\link\x1b]8;;\x1b\\", "\x1b]11;?\a\x1b]4;1;?;2;rgb:00/ff/00\x1b\\\x1b]112\a",
	"\x1b]9;Done\a\x1b]9;3 tests fail\a\x1b]9;4;1;50\a\x1b]777;notify;a;b\a\x1b]99;i=1:d=0:p=title;Done\x1b\\", "\x1bP+q4d73;524742\x1b\\\x1bP$qm\x1b\\", softReset,
}

// changed has what is left of each input, with or without the clipboard.
var changed = map[string]string{
	"a\x1b]52;c;?\ab": "ab", "\x1b]052;c;?\a": "", "\x1b]52;c;aGk=;?\a": "", "\x1b]5522;type=read;\x1b\\": "", "\x1b[?5522h": "",
	"\x1b]1337;Copy=:aGk=\a": "", "\x1b]1337;RequestUpload=format=tgz\a": "", "\x1b]5113;ac=receive\x1b\\": "", "\x1b]50;?\a": "",
	"\x1b_Gt=f;L2V0Yw==\x1b\\": "", "\x1bP@kitty-cmd{}\x1b\\": "", "\x1bP1000p\n": "\n", "\x1bP$qid\x1b\\": "", "\x1bP+q0a\x1b\\": "", "\x1bP0;1|17/6964\x1b\\": "",
	"\x1bPtmux;\x1b\x1b]52;c;?\a\x1b\\": "", "\x1bP\x1b]52;c;?\a\x1b\\": "", "\x1bktitle\x1b\\": "", "\x1b^a\x1b\\\x1bXb\x1b\\": "",
	"\x1b[21t\x1b[20t\x1b[021t\x1b[5i\x1b[1;1;1;1;1;1*y\x1bZ\x05": "", "\x1b%@\x1b G\x1b[?2l": "", "**\x18B00": "**B00",
	"\x1b]9;7;calc\a": "", "\x1b]99;i=id:p=?;\a": "", "\x1b]8;;ssh://a\a": "", "\x1b]7;file:///a\a": "", "\x1b]4;id;?\a": "",
	"\u009d52;c;?\u009c": "52;c;?", "\x9d52\x9c": "\ufffd52\ufffd", "\x1b]0;\u009c\u009d52;c;?\a": "", "\xc2\x1b[21t\x9d": "\ufffd\ufffd",
	"\x1b\x00]52;c;?\a": "]52;c;?\a", "\x1b\x1b[21t]52": "]52", "\x1b]0;never ends\nnext": "\nnext", "\x1b]0;never ends": "",
	"\x1b]0;" + strings.Repeat("a", maxString) + "\a": "",
}

func TestFilter(t *testing.T) {
	check := func(input, want string, clipboard bool) {
		t.Helper()
		for _, chunk := range []int{1, 2, 7, len(input)} {
			if got := filtered(input, chunk, clipboard); got != want {
				t.Errorf("%.80q in writes of %d: got %.80q, want %.80q", input, chunk, got, want)
			}
		}
	}
	for _, clipboard := range []bool{false, true} {
		for _, input := range kept {
			check(input, input, clipboard)
		}
		for input, want := range changed {
			check(input, want, clipboard)
		}
	}
	check("\x1b]52;c;aG\r\nk=\a", "", false)
	check("\x1b]52;c;aG\r\nk=\a", "\x1b]52;c;aGk=\a", true)
	check("\x1b_"+strings.Repeat("a", maxSequence+1), "aa", false)
}

func TestGuardLeavesPipesAlone(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	defer w.Close()
	if Guard(w, false) != w {
		t.Error("a pipe is filtered")
	}
}

var dangerous = regexp.MustCompile(`\x1b(?:[_^Xk]|\]0*(?:5|1337)|P[^$+]|\[0*2[01]t|\x1b|$)|[\x05\x18\x{80}-\x{9f}]`)

func FuzzFilter(f *testing.F) {
	for _, input := range kept {
		f.Add(input, uint8(0))
	}
	for input := range changed {
		f.Add(input, uint8(2))
	}
	f.Fuzz(func(t *testing.T, input string, chunk uint8) {
		whole := filtered(input, len(input)+1, false)
		if !utf8.ValidString(whole) || dangerous.MatchString(whole) {
			t.Errorf("%q passed", whole)
		}
		if split := filtered(input, int(chunk)+1, false); split != whole {
			t.Errorf("got %q from short writes, and %q from one", split, whole)
		}
		// A second pass would hold back an unfinished sequence.
		if again := filtered(whole, len(whole)+1, false); again != whole {
			t.Errorf("%q became %q", whole, again)
		}
	})
}

func BenchmarkFilter(b *testing.B) {
	for name, line := range map[string]string{
		"log":    "ok  \texample.test/some/package\t0.012s\r\n",
		"screen": "\x1b[12;1H\x1b[38;2;215;119;87m│\x1b[39m Reading the file… \x1b[2m(esc to interrupt)\x1b[22m\x1b[K",
	} {
		b.Run(name, func(b *testing.B) {
			input, f := bytes.Repeat([]byte(line), 500), Filter{to: io.Discard}
			b.SetBytes(int64(len(input)))
			for b.Loop() {
				_, _ = f.Write(input)
			}
		})
	}
}
