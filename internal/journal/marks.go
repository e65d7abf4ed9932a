package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// mark is a line of a journal's marks. Each one makes the recorder start a new segment, in which it saves every file afresh.
// One with neither Command nor Ends does only that.
type mark struct {
	Time time.Time `json:"time"`
	// Command is set at a run's start.
	Command []string `json:"command,omitempty"`
	// Ends is the end offset of the mark that started the run that has ended.
	Ends int64 `json:"ends,omitempty"`

	// end is the offset after the line, and names the segment that follows.
	end int64
}

// parseMarks skips a line that a full disk has cut short.
func parseMarks(data []byte) (marks []mark) {
	var end int64
	for line := range bytes.Lines(data) {
		var m mark
		if end += int64(len(line)); json.Unmarshal(line, &m) == nil && line[len(line)-1] == '\n' && !m.Time.IsZero() {
			m.end = end
			marks = append(marks, m)
		}
	}
	return marks
}

// markWriter has a journal's marks open. While a run goes on, its writer locks the last byte of the mark that started it.
type markWriter struct{ *os.File }

func (j *Journal) openMarks() (markWriter, error) {
	file, err := os.OpenFile(filepath.Join(j.Dir, marksFile), os.O_RDWR|unix.O_NOFOLLOW, 0)
	return markWriter{file}, err
}

func lastByte(end int64) *unix.Flock_t {
	return &unix.Flock_t{Type: unix.F_WRLCK, Start: end - 1, Len: 1}
}

// isRunning reports whether another writer has the run that starts at an offset.
func isRunning(marks *os.File, start int64) bool {
	lock := lastByte(start)
	return unix.FcntlFlock(marks.Fd(), unix.F_OFD_GETLK, lock) == nil && lock.Type != unix.F_UNLCK
}

// add first ends the runs whose clients have been killed. It returns the new mark's end offset.
func (w markWriter) add(m mark) (int64, error) {
	if err := unix.Flock(int(w.Fd()), unix.LOCK_EX); err != nil {
		return 0, err
	}
	defer func() { _ = unix.Flock(int(w.Fd()), unix.LOCK_UN) }()
	old, err := io.ReadAll(io.NewSectionReader(w, 0, 1<<30))
	if err != nil {
		return 0, err
	}
	var added bytes.Buffer
	if len(old) > 0 && old[len(old)-1] != '\n' {
		added.WriteByte('\n')
	}
	marks, ended, lines := parseMarks(old), map[int64]bool{m.Ends: true}, []mark(nil)
	for _, other := range marks {
		ended[other.Ends] = true
	}
	m.Time = time.Now().UTC()
	for _, other := range marks {
		if other.Command != nil && !ended[other.end] && !isRunning(w.File, other.end) {
			lines = append(lines, mark{Time: m.Time, Ends: other.end})
		}
	}
	for _, line := range append(lines, m) {
		if err := json.NewEncoder(&added).Encode(line); err != nil {
			return 0, err
		}
	}
	end := int64(len(old) + added.Len())
	if m.Command != nil {
		if err := unix.FcntlFlock(w.Fd(), unix.F_OFD_SETLK, lastByte(end)); err != nil {
			return 0, err
		}
	}
	_, err = w.WriteAt(added.Bytes(), int64(len(old)))
	return end, err
}

// Running is a run that has begun.
type Running struct {
	journal *Journal
	marks   markWriter
	start   int64
}

// ErrNoJournal is the error of [Store.Begin] for a sandbox that keeps none.
var ErrNoJournal = errors.New("the sandbox keeps no undo journal")

// maxCommand bounds what is kept of a command, in arguments and in each one's characters.
const maxCommand = 200

// Begin marks a run's start in the live journal of a sandbox.
func (s Store) Begin(sandbox string, command []string) (*Running, error) {
	journals, _, err := s.Journals()
	if err != nil {
		return nil, err
	}
	for _, j := range journals {
		if j.Sandbox == sandbox && j.Undo == nil && j.IsLive() {
			return j.begin(command)
		}
	}
	return nil, ErrNoJournal
}

func (j *Journal) begin(command []string) (*Running, error) {
	short := []string{""}
	if len(command) > 0 {
		short = nil
	}
	for _, arg := range command[:min(len(command), maxCommand)] {
		runes := []rune(arg)
		short = append(short, string(runes[:min(len(runes), maxCommand)]))
	}
	marks, err := j.openMarks()
	if err != nil {
		return nil, err
	}
	start, err := marks.add(mark{Command: short})
	if err != nil {
		marks.Close()
		return nil, err
	}
	return &Running{j, marks, start}, nil
}

// End marks the run's end, and returns it. If the mark cannot be written, the next one ends the run.
func (r *Running) End() (*Run, error) {
	_, _ = r.marks.add(mark{Ends: r.start})
	r.marks.Close()
	runs, err := r.journal.Runs()
	for _, run := range runs {
		if run.start == r.start {
			return run, nil
		}
	}
	if err == nil || errors.Is(err, os.ErrNotExist) {
		// A journal without changes goes with its VM.
		return &Run{Journal: r.journal}, nil
	}
	return nil, err
}

// Cut starts a new segment in a live journal, so that what follows is told from what came before.
func (j *Journal) Cut() error {
	marks, err := j.openMarks()
	if err != nil {
		return err
	}
	defer marks.Close()
	_, err = marks.add(mark{})
	return err
}
