package printable

import (
	"bytes"
	"slices"
	"sync"
)

const tailLines = 20

// Tail is a writer that keeps the last lines written to it, in bounded memory.
// The zero value is ready to use.
type Tail struct {
	// OnLine, if set, is called with each line as it ends.
	OnLine func(string)

	mu      sync.Mutex
	lines   []string // guarded by mu
	partial []byte   // guarded by mu
}

func (t *Tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for chunk := range bytes.Lines(p) {
		room := MaxBytes + 1 - len(t.partial)
		t.partial = append(t.partial, chunk[:min(len(chunk), room)]...)
		if chunk[len(chunk)-1] == '\n' {
			t.endLine()
		}
	}
	return len(p), nil
}

func (t *Tail) endLine() {
	line := Line(string(t.partial))
	t.partial = t.partial[:0]
	if line == "" {
		return
	}
	if len(t.lines) == tailLines {
		t.lines = slices.Delete(t.lines, 0, 1)
	}
	t.lines = append(t.lines, line)
	if t.OnLine != nil {
		t.OnLine(line)
	}
}

// Lines returns the last lines that are not blank, each as [Line] gives it.
func (t *Tail) Lines() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	lines := slices.Clone(t.lines)
	if line := Line(string(t.partial)); line != "" {
		lines = append(lines, line)
	}
	return lines
}
