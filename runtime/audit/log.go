package audit

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/agentvm/agentvm/policy"
)

// maxLine bounds a line. Escaping can make a text six times as long.
const maxLine = 32 << 10

// Config says where logs go, and how large they get.
type Config struct {
	Dir string
	// RunSize bounds one run's log. Past TotalSize, the oldest runs that have ended are removed.
	RunSize, TotalSize policy.Size
}

// Log is the shim's end, for one run. It is safe for concurrent use.
type Log struct {
	mu      sync.Mutex
	subject Subject
	seq     uint64
	files   *runFiles
	flood   *floodGate
	// summary is set while repeats wait to be written.
	summary *time.Timer
	// err is the first failure to write, after which nothing is.
	err error
}

// Open starts the log of a run, with a record of how it started.
func Open(c Config, s Subject, how string) (*Log, error) {
	files, err := createRun(c, s.Sandbox)
	if err != nil {
		return nil, fmt.Errorf("open the audit log: %w", err)
	}
	l := &Log{subject: s, files: files, flood: newFloodGate(int64(c.RunSize) / keptShare)}
	if err := l.Note(Decision{Verdict: Started, Reason: how}); err != nil {
		return nil, errors.Join(err, files.close())
	}
	return l, nil
}

// SetContainer changes [Subject.Container] for the records to come.
func (l *Log) SetContainer(names string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.subject.Container = fmt.Sprintf("%.*s", maxText, names)
}

// Note writes a record of the shim's own.
func (l *Log) Note(d Decision) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.write(Record{Decision: d.clipped()})
	return l.err
}

// Receive writes what a [Reporter] sends, until it hangs up or a record cannot be written.
func (l *Log) Receive(from io.Reader) error {
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, maxLine)
	lines.Split(wholeLines)
	for lines.Scan() {
		var d Decision
		if json.Unmarshal(lines.Bytes(), &d) != nil || !d.isHelpers() {
			return errors.New("a helper sent what is no decision")
		}
		if err := l.add(d.clipped()); err != nil {
			return err
		}
	}
	return lines.Err()
}

// wholeLines leaves out a last line that has no end, because its writer is at it or was killed.
func wholeLines(data []byte, _ bool) (int, []byte, error) { return bufio.ScanLines(data, false) }

func (d Decision) isHelpers() bool {
	return slices.Contains([]Verdict{Allowed, Blocked, Learned, Held, Hidden}, d.Verdict) && slices.Contains([]Protocol{DNS, TCP, UDP, ICMP, HTTP, HTTPS, File}, d.Protocol) &&
		len(d.Class) < 20 && d.Address.Zone() == ""
}

func (l *Log) add(d Decision) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.flood.passes(d) {
		l.write(Record{Decision: d})
	} else if l.summary == nil {
		l.summary = time.AfterFunc(summaryInterval, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.summarise()
		})
	}
	return l.err
}

func (l *Log) summarise() {
	l.summary = nil
	for _, r := range l.flood.takeRepeats() {
		l.write(r)
	}
}

func (l *Log) write(r Record) {
	if l.err != nil {
		return
	}
	l.seq++
	r.Version, r.Time, r.Seq, r.Subject = Version, time.Now().UTC().Truncate(time.Millisecond), l.seq, l.subject
	line, err := json.Marshal(r)
	if err == nil {
		err = l.files.write(append(line, '\n'), r.Count == 0 && l.flood.keeps(r.Decision, len(line)+1))
	}
	if err != nil {
		l.err = fmt.Errorf("write the audit log: %w", err)
	}
}

// Close writes what is waiting.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.summary != nil {
		l.summary.Stop()
	}
	l.summarise()
	return errors.Join(l.err, l.files.close())
}
