package journal

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/agentvm/agentvm/internal/statefile"
)

// Retention says how much a store keeps.
type Retention struct {
	MaxAge    time.Duration
	TotalSize int64
}

// prunable is a segment, or all of a journal that is an undo's or is damaged.
type prunable struct {
	written time.Time
	bytes   int64
	// inUse is set for one that counts, and must stay.
	inUse bool
	// spared is set for one that goes only for its age.
	spared bool
	remove func() error
}

func (p *prunable) count(path string) {
	_ = filepath.WalkDir(path, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // what has gone takes no room
		}
		if info, err := entry.Info(); err == nil {
			if p.bytes += info.Sys().(*syscall.Stat_t).Blocks * 512; info.ModTime().After(p.written) {
				p.written = info.ModTime()
			}
		}
		return nil
	})
}

// setUpTime is how long a journal without a header may still be in the making.
const setUpTime = time.Minute

// Prune removes what is too old, and then the oldest until the rest fits. It leaves the runs that are going on, and never
// removes for size what was written last, the latest command's run, or what has changed its volumes since. Nothing of a newer agentvm's is touched.
func (s Store) Prune(keep Retention, now time.Time) error {
	entries, err := os.ReadDir(string(s))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var all []prunable
	latest := s.latestCommand()
	for _, entry := range entries {
		if entry.IsDir() {
			all = append(all, prunablesIn(filepath.Join(string(s), entry.Name()), latest, now)...)
		}
	}
	slices.SortStableFunc(all, func(a, b prunable) int { return a.written.Compare(b.written) })
	var total int64
	for _, p := range all {
		total += p.bytes
	}
	var failures error
	for i, p := range all {
		if !p.inUse && (now.Sub(p.written) > keep.MaxAge || total > keep.TotalSize && i < len(all)-1 && !p.spared) {
			failures, total = errors.Join(failures, p.remove()), total-p.bytes
		}
	}
	return failures
}

// latestCommand returns nil if no run has one.
func (s Store) latestCommand() (latest *Run) {
	runs, _, _ := s.Runs() // what cannot be read cannot be undone
	for _, r := range runs {
		if r.Command != nil && (latest == nil || !r.LastChange().Before(latest.LastChange())) {
			latest = r
		}
	}
	return latest
}

// mayNeed reports whether a run's undo can need what another journal wrote at some time. The run may be nil.
func (r *Run) mayNeed(j *Journal, written time.Time) bool {
	return r != nil && j != nil && j.Dir != r.Journal.Dir && j.Overlaps(r.Journal) && written.After(r.Started)
}

func prunablesIn(dir string, latest *Run, now time.Time) (found []prunable) {
	j, err := readJournal(dir)
	if err != nil && !errors.Is(err, statefile.ErrDamaged) && !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	live := (&Journal{Dir: dir}).IsLive()
	var segments []segment
	if err == nil {
		segments, err = j.segments()
	}
	if err != nil || j.Undo != nil {
		whole := prunable{remove: func() error { return os.RemoveAll(dir) }}
		whole.count(dir)
		whole.inUse = live || err != nil && now.Sub(whole.written) < setUpTime
		whole.spared = latest.mayNeed(j, whole.written)
		return []prunable{whole}
	}
	remaining := slices.DeleteFunc(segments, func(s segment) bool { return s.pruned })
	if len(remaining) == 0 && !live {
		return []prunable{{remove: func() error { return os.RemoveAll(dir) }}}
	}
	firstInUse := j.firstInUse(live)
	for i, s := range remaining {
		p := prunable{inUse: s.mark >= firstInUse, remove: s.prune}
		if i == len(remaining)-1 && !live {
			p.remove = func() error { return os.RemoveAll(dir) }
		}
		p.count(s.path(logSuffix))
		p.count(s.path(dataSuffix))
		p.spared = latest.mayNeed(j, p.written) || latest != nil && latest.Journal.Dir == dir && s.mark >= latest.start
		found = append(found, p)
	}
	return found
}

// firstInUse returns the mark of the first segment that belongs to a run that has not ended.
func (j *Journal) firstInUse(live bool) int64 {
	first := int64(1) << 62
	if !live {
		return first
	}
	runs, err := j.Runs()
	if err != nil {
		return 0
	}
	for _, r := range runs {
		if r.Ended.IsZero() {
			first = min(first, r.start)
		}
	}
	return first
}

// prune leaves an empty file, so that no run is offered that has lost a part.
func (s segment) prune() error {
	if err := os.Rename(s.path(logSuffix), s.path(prunedSuffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Remove(s.path(dataSuffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Truncate(s.path(prunedSuffix), 0)
}
