// Package progress tells a user what is taking long, and shows what a guest prints meanwhile as plain text.
package progress

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"
)

const (
	// What is over within the first tick is never mentioned. Without a terminal, every so many ticks get a line.
	tick         = time.Second
	ticksPerLine = 30
	// maxLine is where a guest's line is broken, and keptLines how many of them a quiet reporter keeps.
	maxLine, keptLines = 2000, 20
)

// Reporter is safe for concurrent use.
type Reporter struct {
	Out io.Writer
	// Escape makes a text safe to print.
	Escape func(string) string
	// Width is that of Out, if it is a terminal. A Quiet reporter shows only what Say is given.
	Width int
	Quiet bool

	mu      sync.Mutex // guards the rest
	tasks   []*task
	drawn   bool
	partial []byte
	kept    []string
}

type task struct {
	what  string
	since time.Time
	named bool
}

// Begin starts a task, which may be part of another.
func (r *Reporter) Begin(what string) (end func()) {
	t, ticker, done := &task{what: what, since: time.Now()}, time.NewTicker(tick), make(chan struct{})
	r.locked(func() { r.tasks, r.kept = append(r.tasks, t), nil })
	go func() {
		defer ticker.Stop()
		for ticks := 0; ; ticks++ {
			select {
			case <-done:
				return
			case <-ticker.C:
				r.locked(func() { r.show(t, ticks) })
			}
		}
	}()
	return sync.OnceFunc(func() {
		close(done)
		r.locked(func() {
			if len(r.partial) > 0 {
				r.guestLine(len(r.partial))
			}
			r.tasks = slices.DeleteFunc(r.tasks, func(other *task) bool { return other == t })
			r.erase()
		})
	})
}

func (r *Reporter) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *Reporter) show(t *task, ticks int) {
	if r.Quiet || len(r.tasks) == 0 || r.tasks[len(r.tasks)-1] != t {
		return
	}
	text := fmt.Sprintf("%s (%s)", t.what, time.Since(t.since).Round(time.Second))
	if r.Width > 0 {
		r.erase()
		fmt.Fprintf(r.Out, "%.*s", r.Width-1, "agentvm: "+r.Escape(text))
		r.drawn = true
	} else if ticks%ticksPerLine == 0 {
		t.named = true
		r.line(text)
	}
}

func (r *Reporter) erase() {
	if r.drawn {
		r.drawn = false
		fmt.Fprint(r.Out, "\r\x1b[K")
	}
}

func (r *Reporter) line(text string) {
	r.erase()
	fmt.Fprintln(r.Out, "agentvm:", r.Escape(text))
}

// Say prints a line.
func (r *Reporter) Say(text string) { r.locked(func() { r.line(text) }) }

// Write takes a guest's output.
func (r *Reporter) Write(p []byte) (int, error) {
	r.locked(func() {
		for r.partial = append(r.partial, p...); ; {
			if end := bytes.IndexAny(r.partial[:min(len(r.partial), maxLine)], "\r\n"); end >= 0 {
				r.guestLine(end + 1)
			} else if len(r.partial) >= maxLine {
				r.guestLine(maxLine)
			} else {
				return
			}
		}
	})
	return len(p), nil
}

// guestLine takes so many bytes of what is waiting.
func (r *Reporter) guestLine(size int) {
	text := string(bytes.TrimRight(r.partial[:size], " \r\n"))
	switch r.partial = r.partial[size:]; {
	case text == "":
	case r.Quiet:
		r.kept = append(r.kept[max(len(r.kept)+1-keptLines, 0):], text)
	default:
		for _, t := range r.tasks {
			if !t.named {
				t.named = true
				r.line(t.what)
			}
		}
		r.line("  | " + text)
	}
}

// Failed shows the end of what a quiet reporter has kept back of the last task.
func (r *Reporter) Failed() {
	r.locked(func() {
		for _, text := range r.kept {
			r.line("  | " + text)
		}
		r.kept = nil
	})
}
