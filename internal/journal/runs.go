package journal

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Run has all that a sandbox changed between two marks: during a command, or while none ran.
// Commands that run at the same time each have the changes of that time, since a file server cannot tell them apart.
type Run struct {
	ID      string
	Journal *Journal
	// Command is nil for the time between commands, for a container of another client, and for an undo.
	Command []string
	// Ended is zero if no mark ends it. Running is set while the command's client lives.
	Started, Ended time.Time
	Running        bool
	// Overlapped is set if another command ran during it.
	Overlapped bool

	start    int64
	segments []segment
}

// segment is a log and its data.
type segment struct {
	journal *Journal
	mark    int64
	started time.Time
	pruned  bool
}

// prunedSuffix is on the empty file that stands for a segment that has been removed.
const prunedSuffix = ".pruned"

func (s segment) path(suffix string) string {
	return filepath.Join(s.journal.Dir, segmentsDir, segmentName(s.mark)+suffix)
}

// segments returns a journal's, in order.
func (j *Journal) segments() (segments []segment, err error) {
	entries, err := os.ReadDir(filepath.Join(j.Dir, segmentsDir))
	for _, entry := range entries {
		number, suffix, _ := strings.Cut(entry.Name(), ".")
		mark, err := strconv.ParseInt(number, 10, 64)
		if suffix = "." + suffix; err != nil || mark < 0 || !entry.Type().IsRegular() || suffix != logSuffix && suffix != prunedSuffix {
			continue
		}
		if last := len(segments) - 1; last >= 0 && segments[last].mark == mark {
			segments = segments[:last]
		}
		segments = append(segments, segment{journal: j, mark: mark, pruned: suffix == prunedSuffix})
	}
	return segments, err
}

func (j *Journal) newRun(m mark) *Run {
	id := fmt.Sprintf("%.4x", sha256.Sum256(fmt.Append(nil, filepath.Base(j.Dir), " ", m.end)))
	return &Run{ID: id, Journal: j, Command: m.Command, Started: m.Time, start: m.end}
}

// Runs returns those of a journal that have records, and have lost none to pruning, oldest first.
func (j *Journal) Runs() ([]*Run, error) {
	segments, err := j.segments()
	if err != nil {
		return nil, err
	}
	file, err := os.Open(filepath.Join(j.Dir, marksFile))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(file)
	if err != nil {
		return nil, err
	}
	marks := append([]mark{{Time: j.Started}}, parseMarks(data)...)
	var all, open []*Run
	for i, m := range marks {
		open = slices.DeleteFunc(open, func(r *Run) bool {
			if r.Command == nil || r.start == m.Ends {
				r.Ended = m.Time
			}
			return !r.Ended.IsZero()
		})
		if m.Command != nil || len(open) == 0 {
			all = append(all, j.newRun(m))
			open = append(open, all[len(all)-1])
		}
		for _, r := range open {
			r.Overlapped = r.Overlapped || len(open) > 1
		}
		for len(segments) > 0 && (i == len(marks)-1 || segments[0].mark < marks[i+1].end) {
			segments[0].started = m.Time
			for _, r := range open {
				r.segments = append(r.segments, segments[0])
			}
			segments = segments[1:]
		}
	}
	for _, r := range open {
		r.Running = r.Command != nil && isRunning(file, r.start)
	}
	return slices.DeleteFunc(all, func(r *Run) bool {
		return len(r.segments) == 0 && j.Undo == nil || slices.ContainsFunc(r.segments, func(s segment) bool { return s.pruned })
	}), nil
}

// Runs returns those of all journals that can be read, oldest first, and an error for each of the other journals.
func (s Store) Runs() (runs []*Run, unreadable []error, err error) {
	journals, unreadable, err := s.Journals()
	for _, j := range journals {
		found, err := j.Runs()
		if err != nil && !os.IsNotExist(err) {
			unreadable = append(unreadable, err)
		}
		runs = append(runs, found...)
	}
	slices.SortStableFunc(runs, func(a, b *Run) int { return a.Started.Compare(b.Started) })
	return runs, unreadable, err
}

// later returns the segments that follow a run's, and can have its files.
func (r *Run) later(runs []*Run) (segments []segment) {
	if len(r.segments) == 0 {
		return nil
	}
	last := r.segments[len(r.segments)-1]
	for _, other := range runs {
		for _, s := range other.segments {
			if s.started.After(last.started) && s.journal.Overlaps(r.Journal) {
				segments = append(segments, s)
			}
		}
	}
	slices.SortFunc(segments, func(a, b segment) int { return cmp.Or(a.started.Compare(b.started), cmp.Compare(a.mark, b.mark)) })
	return slices.Compact(segments)
}

// LastChange returns when the run's last record was written.
func (r *Run) LastChange() time.Time {
	if len(r.segments) > 0 {
		if info, err := os.Stat(r.segments[len(r.segments)-1].path(logSuffix)); err == nil {
			return info.ModTime()
		}
	}
	return r.Started
}
