package scrub

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const value, placeholder = `sk-re/al+va"lue0123456789`, "sk-PLACEHOLDERPLACEHOLDER"

var scrubber = New([]Pair{{value, placeholder}})

func TestEncodings(t *testing.T) {
	inJSON, _ := json.Marshal(value)
	texts := []string{value, url.QueryEscape(value), url.PathEscape(value), string(inJSON), strings.ReplaceAll(string(inJSON), "/", `\/`)}
	for _, text := range texts {
		if got := scrubber.String("<" + text + text + ">"); strings.Contains(got, "0123") || len(got) != 2*len(text)+2 {
			t.Errorf("%s became %s", text, got)
		}
	}
	for _, before := range []string{"", "u:", "me:", "user:"} {
		for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.RawURLEncoding} {
			got, err := encoding.DecodeString(scrubber.String(encoding.EncodeToString([]byte(before + value + "!"))))
			if err != nil || !bytes.Contains(got, []byte(placeholder[1:len(placeholder)-1])) {
				t.Errorf("after %q in base64 it became %q, %v", before, got, err)
			}
		}
	}
}

// However a stream is cut, it comes out as if it had been scrubbed whole.
func FuzzWriter(f *testing.F) {
	r := rand.New(rand.NewPCG(1, 1))
	pieces := []string{value, value[:r.IntN(len(value))], value[3:], " ", "\n", "word", url.QueryEscape(value), "sk-"}
	for range 500 {
		var text string
		for range r.IntN(8) {
			text += pieces[r.IntN(len(pieces))]
		}
		f.Add(text, uint8(r.IntN(40)))
	}
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			w := scrubber.Writer(&out)
			for chunk := range slices.Chunk([]byte(text), int(size)+1) {
				_, _ = w.Write(chunk)
			}
			if err := w.Close(); err != nil || out.String() != scrubber.String(text) || strings.Contains(out.String(), value) {
				t.Errorf("%q in writes of %d became %q, %v", text, size+1, &out, err)
			}
		})
	})
}

func TestPauses(t *testing.T) {
	// sent returns what has come out of a text at once, and after a pause.
	sent := func(text string) (atOnce, later string) {
		synctest.Test(t, func(*testing.T) {
			var out strings.Builder
			w := scrubber.Writer(&out)
			_, _ = w.Write([]byte(text))
			w.mu.Lock()
			atOnce = out.String()
			w.mu.Unlock()
			time.Sleep(time.Hour)
			w.Abandon()
			later = out.String()
		})
		return atOnce, later
	}
	for text, want := range map[string][2]string{
		"data: 1\n\n": {"data: 1\n\n", "data: 1\n\n"},
		// A right guess and a wrong one look the same until the server pauses.
		"a sk-re/al": {"a ", "a "},
		"a sk-wrong": {"a ", "a sk-wrong"},
		"a s":        {"a ", "a s"},
	} {
		if atOnce, later := sent(text); atOnce != want[0] || later != want[1] {
			t.Errorf("of %q came %q, and then %q; want %q", text, atOnce, later, want)
		}
	}
	// A pause after every byte costs only the first few past the prefix.
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		w := scrubber.Writer(&out)
		for _, c := range []byte(value) {
			_, _ = w.Write([]byte{c})
			time.Sleep(time.Second)
		}
		if err := w.Close(); err != nil || out.String() != value[:6]+placeholder[6:] {
			t.Errorf("got %q, %v", &out, err)
		}
	})
}
