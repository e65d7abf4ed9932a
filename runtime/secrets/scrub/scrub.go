// Package scrub puts placeholders where secrets' values are, in texts and streams.
// No length changes, so whatever frames the text stays valid.
package scrub

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
)

// Pair is a value and its placeholder, which is cut or padded to the value's length.
type Pair struct{ Value, Placeholder string }

// form is one way to write a value, and what takes its place.
type form struct{ from, to []byte }

// Scrubber is safe for concurrent use. The zero value changes nothing.
type Scrubber struct {
	// forms are longest first, since one value can hold another.
	forms []form
	// inKey holds the bytes that keys are made of.
	inKey [256]bool
}

// keyBytes are in every [Scrubber.inKey], which so says next to nothing about the values.
const keyBytes = `ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_./+=~%\`

// New returns a scrubber of the values as they are, in base64, and escaped for URLs and JSON.
func New(pairs []Pair) *Scrubber {
	s, seen := &Scrubber{}, map[string]bool{}
	for _, pair := range pairs {
		for _, encode := range encodings {
			from := encode(pair.Value)
			if to := encode(pair.Placeholder) + strings.Repeat("x", len(from)); from != "" && !seen[from] {
				seen[from], s.forms = true, append(s.forms, form{[]byte(from), []byte(to[:len(from)])})
			}
		}
	}
	slices.SortStableFunc(s.forms, func(a, b form) int { return cmp.Compare(len(b.from), len(a.from)) })
	for _, f := range append(s.forms, form{from: []byte(keyBytes)}) {
		for _, c := range f.from {
			s.inKey[c] = true
		}
	}
	return s
}

var encodings = []func(string) string{
	func(s string) string { return s },
	url.QueryEscape, url.PathEscape, inJSON,
	func(s string) string { return strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(s) },
	func(s string) string { return strings.NewReplacer(`\`, `\\`, `"`, `\"`, "/", `\/`).Replace(s) },
	inBase64(base64.RawStdEncoding, 0), inBase64(base64.RawStdEncoding, 1), inBase64(base64.RawStdEncoding, 2),
	inBase64(base64.RawURLEncoding, 0), inBase64(base64.RawURLEncoding, 1), inBase64(base64.RawURLEncoding, 2),
}

func inJSON(s string) string {
	quoted, _ := json.Marshal(s) // a string always encodes
	return string(quoted[1 : len(quoted)-1])
}

// inBase64 returns the characters that depend on a text alone, where it starts that
// many bytes into a group of three.
func inBase64(encoding *base64.Encoding, offset int) func(string) string {
	return func(s string) string {
		return encoding.EncodeToString(append(make([]byte, offset), s...))[(offset*8+5)/6 : (offset+len(s))*8/6]
	}
}

// Bytes scrubs b in place.
func (s *Scrubber) Bytes(b []byte) {
	for _, f := range s.forms {
		for rest := b; ; {
			i := bytes.Index(rest, f.from)
			if i < 0 {
				break
			}
			rest = rest[i+copy(rest[i:], f.to):]
		}
	}
}

// String returns text scrubbed.
func (s *Scrubber) String(text string) string {
	b := []byte(text)
	s.Bytes(b)
	return string(b)
}

// keyLike returns how many bytes at the end of b are of the kind that a key has.
func (s *Scrubber) keyLike(b []byte) (n int) {
	for len(s.forms) > 0 && n < min(len(b), len(s.forms[0].from)-1) && s.inKey[b[len(b)-1-n]] {
		n++
	}
	return n
}

// minTelling bytes of a value, past those that its placeholder has too, are seldom there by chance.
const minTelling = 4

// telling returns how many bytes at the end of b start a value, and are enough of it to matter.
func (s *Scrubber) telling(b []byte) int {
	for start := range b {
		end := b[start:]
		public := max(len(end)-minTelling+1, 0)
		if len(end) >= minTelling && slices.ContainsFunc(s.forms, func(f form) bool {
			return bytes.HasPrefix(f.from, end) && !bytes.HasPrefix(f.to, end[:public])
		}) {
			return len(end)
		}
	}
	return 0
}
