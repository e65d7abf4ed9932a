// Package printable makes text from a guest or a jailed helper safe to put in
// a log or an error that reaches a terminal.
package printable

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// MaxBytes is how much of its input Line keeps.
const MaxBytes = 1024

// Line returns s as one bounded line, with everything that is not a printable
// character written as a Go escape.
func Line(s string) string {
	s, suffix := strings.TrimSpace(s), ""
	if len(s) > MaxBytes {
		s, suffix = s[:MaxBytes], "..."
	}
	return Escape(s) + suffix
}

// Escape is [Line] without a bound, for text that a user must see whole.
func Escape(s string) string {
	var b strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		text := s[:size]
		if r == utf8.RuneError || !strconv.IsPrint(r) {
			text = strings.Trim(strconv.Quote(text), `"`)
		}
		b.WriteString(text)
		s = s[size:]
	}
	return b.String()
}
