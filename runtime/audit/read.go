package audit

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/internal/statefile"
)

// Run is the log of one start of a sandbox.
type Run struct {
	Dir string `json:"dir"`
	// Record is the one of its start.
	Record `json:"start"`

	// offsets says how far each file has been read.
	offsets map[string]int64
	// read counts the records so far, and last is the highest number among them.
	read, last uint64
}

// ErrSkipped is in the error for a part of a log that cannot be read. All the rest comes with that error.
var ErrSkipped = errors.New("it is left out")

// Runs returns the runs in a directory, oldest first, except those in skip. See [ErrSkipped].
func Runs(top string, skip map[string]bool) (runs []*Run, skipped error) {
	dirs, err := runDirs(top)
	if err != nil {
		return nil, err
	}
	for _, dir := range slices.DeleteFunc(dirs, func(dir string) bool { return skip[dir] }) {
		run := &Run{Dir: dir, offsets: map[string]int64{}}
		_, err := scan(filepath.Join(dir, keptFile), 0, func(r Record) bool { run.Record = r; return false })
		switch {
		case run.Verdict == Started: // one that is starting has no record yet
			runs = append(runs, run)
		case errors.Is(err, ErrSkipped):
			skipped = errors.Join(skipped, fmt.Errorf("%w, with its run; to be rid of it, remove %s", err, dir))
		case err != nil:
			return nil, err
		}
	}
	return runs, skipped
}

// Live reports whether the sandbox is still running.
func (r *Run) Live() bool { return isLive(r.Dir) }

// Name returns what people call the sandbox.
func (s Subject) Name() string {
	if s.Pod != "" {
		return s.Namespace + "/" + s.Pod
	}
	return cmp.Or(s.Container, s.Sandbox)
}

// Is reports whether text is the sandbox's name, or the start of its id.
func (s Subject) Is(text string) bool {
	return text != "" && (text == s.Name() || text == s.Pod || len(text) >= minIDPrefix && strings.HasPrefix(s.Sandbox, text))
}

// minIDPrefix keeps a short name from being taken for the start of another's id.
const minIDPrefix = 6

// Next returns the records that have been written since the last call, in order. See [ErrSkipped].
func (r *Run) Next() ([]Record, error) {
	files, err := os.ReadDir(r.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var (
		records []Record
		skipped error
	)
	offsets := map[string]int64{}
	for _, file := range files {
		if name := file.Name(); filepath.Ext(name) == ".jsonl" {
			offsets[name], err = scan(filepath.Join(r.Dir, name), r.offsets[name], func(r Record) bool { records = append(records, r); return true })
			if errors.Is(err, ErrSkipped) {
				skipped = errors.Join(skipped, err)
			} else if err != nil {
				return nil, err
			}
		}
	}
	r.offsets = offsets
	slices.SortFunc(records, func(a, b Record) int { return cmp.Compare(a.Seq, b.Seq) })
	if len(records) > 0 {
		r.read, r.last = r.read+uint64(len(records)), max(r.last, records[len(records)-1].Seq)
	}
	return records, skipped
}

// Missing returns how many records were rotated away before they could be read.
func (r *Run) Missing() uint64 { return r.last - min(r.read, r.last) }

// scan yields the records from offset on, and returns the offset after them. A file
// that has been rotated away holds none.
func scan(path string, offset int64, yield func(Record) bool) (int64, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return offset, nil
	} else if err != nil {
		return 0, err
	}
	defer file.Close()
	lines := bufio.NewScanner(io.NewSectionReader(file, offset, 1<<62))
	lines.Buffer(nil, 2*maxLine)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		advance, line, err := wholeLines(data, atEOF)
		offset += int64(advance)
		return advance, line, err
	})
	var first error
	for lines.Scan() {
		var r Record
		switch err := json.Unmarshal(lines.Bytes(), &r); {
		case err == nil && r.Version == Version:
			if !yield(r) {
				return offset, skipping(first)
			}
		case first != nil:
		case r.Version > Version:
			first = statefile.Newer(path, r.Version, Version)
		default:
			first = fmt.Errorf("%s: the line that ends at byte %d is no audit record", path, offset)
		}
	}
	if err := lines.Err(); err != nil && first == nil {
		first = fmt.Errorf("%s, from byte %d on: %w", path, offset, err)
	}
	return offset, skipping(first)
}

func skipping(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w; %w", err, ErrSkipped)
}
