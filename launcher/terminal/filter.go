package terminal

import (
	"bytes"
	"io"
	"os"
	"slices"
	"sync"
	"unicode/utf8"

	"golang.org/x/term"
)

const (
	bel, esc, del = 0x07, 0x1b, 0x7f
	// maxSequence bounds what is held back of one sequence. Only a clipboard's contents come near it.
	maxSequence = 1 << 20
)

type state uint8

const (
	inText state = iota
	afterEscape
	inCSI
	inString
	// afterStringEscape is between the two bytes of a string's terminator.
	afterStringEscape
)

// Filter passes on text, and those escape sequences that are on the allow-list. It writes only whole
// characters and whole sequences. So the terminal is never left inside a sequence that a later write,
// or another stream, could complete.
//
// Terminal parser libraries decode a sequence for an emulator to act on. This has to forward the
// original bytes, and to refuse whatever two terminals might read differently.
type Filter struct {
	to io.Writer
	// clipboard lets the guest set the clipboard.
	clipboard bool

	state state
	// sequence is the unfinished one, without its ESC, and partial is the start of a character.
	sequence, partial []byte
	out               []byte
}

// writing keeps the writes of stdout and stderr from interleaving.
var writing sync.Mutex

// Guard returns w behind a [Filter] if it is a terminal, and otherwise w itself.
func Guard(w io.Writer, clipboard bool) io.Writer {
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return &Filter{to: w, clipboard: clipboard}
	}
	return w
}

func (f *Filter) Write(p []byte) (int, error) {
	rest := p
	if len(f.partial) > 0 {
		rest, f.partial = slices.Concat(f.partial, p), nil
	}
	for f.out = f.out[:0]; len(rest) > 0; {
		if f.state == inText {
			rest = f.text(rest)
		} else if f.step(rest[0]) {
			rest = rest[1:]
		}
	}
	if len(f.out) == 0 {
		return len(p), nil
	}
	writing.Lock()
	defer writing.Unlock()
	if _, err := f.to.Write(f.out); err != nil {
		return 0, err
	}
	return len(p), nil
}

// text takes a run of text and the byte or character that ends it, and returns the rest.
func (f *Filter) text(p []byte) []byte {
	end := 0
	for end < len(p) {
		if isPlain(p[end]) {
			end++
		} else if r, size := utf8.DecodeRune(p[end:]); size > 1 && !isC1(r) {
			end += size
		} else {
			break
		}
	}
	f.out, p = append(f.out, p[:end]...), p[end:]
	if !utf8.FullRune(p) {
		f.partial = append(f.partial, p...)
		return nil
	}
	r, size := utf8.DecodeRune(p)
	switch r {
	case esc:
		f.state, f.sequence = afterEscape, f.sequence[:0]
	case utf8.RuneError:
		f.out = utf8.AppendRune(f.out, r)
	}
	return p[size:]
}

// isPlain is true of printable ASCII, and of BEL, BS, HT, LF, VT, FF, CR, SO and SI. Among the other
// controls, ENQ has a terminal type its answerback, and CAN starts a ZMODEM transfer.
func isPlain(b byte) bool { return b >= ' ' && b < del || b >= bel && b <= 0x0f }

func isC1(r rune) bool { return r >= 0x80 && r <= 0x9f }

// step takes one byte of a sequence. If the byte cannot belong there, it drops the sequence and
// returns false, and the byte is read again.
func (f *Filter) step(b byte) (taken bool) {
	switch {
	case f.state == afterStringEscape && b == '\\':
		f.finish("\x1b\\")
	case f.state == afterStringEscape:
		f.state, f.sequence = afterEscape, f.sequence[:0]
		return false
	case f.state == inString && b == esc:
		f.state = afterStringEscape
	case f.state == inString && b == bel && f.sequence[0] == ']':
		f.finish("\a")
	case f.state == inString && (b == '\r' || b == '\n') && bytes.HasPrefix(f.sequence, []byte("]52;")):
		// base64(1) wraps its lines.
	case b < ' ' || b >= del && f.state != inString || len(f.sequence) >= maxSequence:
		f.state = inText
		return false
	default:
		f.extend(b)
	}
	return true
}

func (f *Filter) extend(b byte) {
	f.sequence = append(f.sequence, b)
	first := len(f.sequence) == 1
	switch {
	case first && b == '[':
		f.state = inCSI
	case first && bytes.IndexByte([]byte("]P_^Xk"), b) >= 0: // OSC, DCS, APC, PM, SOS and screen's title
		f.state = inString
	case f.state == inCSI && b >= '@', f.state == afterEscape && b >= '0':
		f.finish("")
	}
}

func (f *Filter) finish(terminator string) {
	if f.state = inText; allowed(f.sequence, f.clipboard) {
		f.out = append(append(append(f.out, esc), f.sequence...), terminator...)
	}
}
