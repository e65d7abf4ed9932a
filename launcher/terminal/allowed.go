package terminal

import (
	"bytes"
	"regexp"
	"strings"
	"sync"
	"unicode/utf8"
)

// The longest control sequence, and the longest string other than the clipboard's.
const maxCSI, maxString = 256, 8 << 10

// anyOf matches the whole of a text. It is compiled at its first use.
func anyOf(patterns ...string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:` + strings.Join(patterns, "|") + `)$`) })
}

// privateModes are for the cursor, wrapping, the alternate screen, the mouse, focus, keys, bracketed
// paste, synchronized output, graphemes, and notices of a new colour scheme or size.
const privateModes = `(?:1|3|4|5|6|7|8|9|12|25|45|47|66|67|69|100[0-7]|101[56]|103[469]|104[2789]|2004|202[678]|2031|2048|7727|9001)`

// A terminal answers the queries among these with numbers or fixed words, and never with text that the guest chose.
var (
	allowedEscape = anyOf(`[6789=>DEHMc]`, `[()*+][0AB]`, `#[3-68]`)
	allowedCSI    = anyOf(
		`\?`+privateModes+`(?:;`+privateModes+`)*[hlrs]`,
		`(?:4|20|34)[hl]`,
		`\??[\d;]*[JKn]`,                       // erasing, and status reports
		`[>=]?\d*c|>\d*q|\??\d+\$p`,            // the terminal's kind, version and modes
		`[<=>?][\d;]*u|[>?][\d;]*m|>\d*n`,      // keyboard protocols
		`\d* q|!p|\?[\d;]*c`,                   // the cursor's shape, and a soft reset
		`1[4-689](?:;\d)?t|2[23](?:;\d){0,2}t`, // the window's size, and the stack of titles
	)
	allowedOSC = anyOf(
		`[012];.*`, // titles
		`4(?:;\d+;(?:\?|[\w#:/. ]+))+|1[0-279](?:;(?:\?|[\w#:/. ]+))+|104[\d;]*|11[0-279];?`, // colours
		`8;[^;]*;(?:(?i:https?|file|mailto):.*)?`,                                            // hyperlinks
		// Notifications and progress. ConEmu takes any other number after "9;" for a command.
		`9;4(?:;\d*){0,2}|9;\d*[^\d;].*|777;notify;.*`,
		`99;(?:(?:i=[\w.+-]*|[deu]=\d|o=\w+|p=title|p=body|a=-?focus):?)*;.*`,
		`133;[A-D](?:;\d+)?|22;[a-z_-]*`, // prompt marks, and the pointer's shape
	)
	allowedDCS = anyOf(
		`\$q(?:m|r|s| q|"p|"q)`, // settings
		// Capabilities, whose names are letters and digits in hexadecimal.
		`\+q(?i:(?:3\d|[46][1-9a-f]|[57][\da]);?)+`,
	)
	// setsClipboard cannot match "?", which reads it.
	setsClipboard = anyOf(`52;[cpqs0-7]*;[A-Za-z0-9+/=]*`)
)

// allowed judges a whole sequence, without its ESC and a string's terminator.
func allowed(sequence []byte, clipboard bool) bool {
	switch body := sequence[1:]; sequence[0] {
	case '[':
		return len(body) <= maxCSI && (draws(body) || allowedCSI().Match(body))
	case ']':
		return clipboard && setsClipboard().Match(body) ||
			len(body) <= maxString && utf8.Valid(body) && !bytes.ContainsFunc(body, isC1) && allowedOSC().Match(body)
	case 'P':
		return len(body) <= maxString && allowedDCS().Match(body)
	}
	return allowedEscape().Match(sequence)
}

// draws is true of the control sequences that style text, move the cursor, edit and scroll.
// They are nearly all that a program sends, so they take no regular expression.
func draws(body []byte) bool {
	last := len(body) - 1
	for _, b := range body[:last] {
		if b < '0' || b > ';' {
			return false
		}
	}
	return strings.IndexByte("m@ABCDEFGHIJKLMPSTXZ`abdefgrsu", body[last]) >= 0
}
