package writeback

import (
	"errors"
	"regexp"
	"strings"
)

// This file reads a git config. configchanges.go judges a change to one.

// entry is one setting of a git config. Its key is in lower case, but for a subsection.
type entry struct {
	key, value string
	// bare is set for a key without =.
	bare bool
}

var errSyntax = errors.New("not a git config")

var (
	// A header is [section], [section.subsection] or [section "subsection"].
	header      = regexp.MustCompile(`^\[([A-Za-z0-9.-]+)(?:[ \t]+"((?:[^"\\\n]|\\[^\n])*)")?\]`)
	escaped     = regexp.MustCompile(`\\(.)`)
	keyAndSign  = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9-]*)[ \t]*(=|\n)`)
	valueEscape = map[byte]string{'\n': "", 'n': "\n", 't': "\t", 'b': "\b", '\\': `\`, '"': `"`}
)

// parseConfig follows git's own parser, since a library that reads one line another way could be
// made to miss a key. It also refuses a stray CR, on which git's releases differ, and a NUL.
func parseConfig(text string) (entries []entry, err error) {
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n") + "\n"
	if strings.ContainsAny(text, "\x00\r") {
		err = errSyntax
	}
	for section := ""; ; {
		switch text = strings.TrimLeft(text, " \t\n"); {
		case text == "":
			return entries, err
		case text[0] == '#' || text[0] == ';':
			_, text, _ = strings.Cut(text, "\n")
		case text[0] == '[':
			m := header.FindStringSubmatch(text)
			if m == nil {
				return entries, errSyntax
			}
			if section, text = strings.ToLower(m[1]), text[len(m[0]):]; strings.HasSuffix(m[0], `"]`) {
				section += "." + escaped.ReplaceAllString(m[2], "$1")
			}
		default:
			m := keyAndSign.FindStringSubmatch(text)
			if m == nil || section == "" {
				return entries, errSyntax
			}
			e, ok := entry{key: section + "." + strings.ToLower(m[1]), bare: m[2] != "="}, true
			if text = text[len(m[0]):]; !e.bare {
				e.value, text, ok = parseValue(text)
			}
			if !ok {
				return entries, errSyntax
			}
			entries = append(entries, e)
		}
	}
}

// parseValue takes text that ends in a line end.
func parseValue(text string) (value, rest string, ok bool) {
	var b strings.Builder
	quoted, spaces := false, ""
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch {
		case c == '\n':
			return b.String(), text[i+1:], !quoted
		case !quoted && (c == '#' || c == ';'):
			_, rest, _ = strings.Cut(text[i:], "\n")
			return b.String(), rest, true
		case !quoted && (c == ' ' || c == '\t'):
			end := len(text) - len(strings.TrimLeft(text[i:], " \t"))
			if spaces, i = text[i:end], end-1; b.Len() == 0 {
				spaces = ""
			}
			continue
		}
		b.WriteString(spaces)
		switch spaces = ""; c {
		case '"':
			quoted = !quoted
		case '\\':
			i++
			unescaped, known := valueEscape[text[i]]
			if b.WriteString(unescaped); !known {
				return "", "", false
			}
		default:
			b.WriteByte(c)
		}
	}
	return b.String(), "", !quoted
}
