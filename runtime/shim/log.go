package shim

import (
	"fmt"
	"io"

	"github.com/containerd/log"
	"golang.org/x/time/rate"
)

// A guest can cause log lines at will, so they are limited.
const (
	logLinesPerSecond = 20
	logBurst          = 500
	logBacklog        = 2 * logBurst
)

// limitLog also keeps logging from blocking, as it would while containerd is
// down and nobody reads the shim's FIFO.
func limitLog() {
	l := &limitedLog{limiter: rate.NewLimiter(logLinesPerSecond, logBurst), lines: make(chan string, logBacklog)}
	go func(out io.Writer) {
		for line := range l.lines {
			_, _ = io.WriteString(out, line) // there is nowhere to report it
		}
	}(log.L.Logger.Out)
	log.L.Logger.SetOutput(l)
}

// limitedLog relies on logrus to write one whole line at a time, under a lock.
type limitedLog struct {
	limiter *rate.Limiter
	lines   chan string
	dropped int
}

func (l *limitedLog) Write(line []byte) (int, error) {
	if !l.limiter.Allow() || len(l.lines) == cap(l.lines) {
		l.dropped++
		return len(line), nil
	}
	note := ""
	if l.dropped > 0 {
		note, l.dropped = fmt.Sprintf("agentvm dropped %d log lines\n", l.dropped), 0
	}
	l.lines <- note + string(line)
	return len(line), nil
}
