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

// Runs returns the runs in a directory, oldest first, except those in skip.
func Runs(top string, skip map[string]bool) ([]*Run, error) {
	dirs, err := runDirs(top)
	if err != nil {
		return nil, err
	}
	var runs []*Run
	for _, dir := range slices.DeleteFunc(dirs, func(dir string) bool { return skip[dir] }) {
		run := &Run{Dir: dir, offsets: map[string]int64{}}
		if _, err := scan(filepath.Join(dir, keptFile), 0, func(r Record) bool { run.Record = r; return false }); err != nil {
			return nil, err
		}
		// One that is starting has no record yet.
		if run.Verdict == Started {
			runs = append(runs, run)
		}
	}
	return runs, nil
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

// Next returns the records that have been written since the last call, in order.
func (r *Run) Next() ([]Record, error) {
	files, err := os.ReadDir(r.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var records []Record
	offsets := map[string]int64{}
	for _, file := range files {
		if name := file.Name(); filepath.Ext(name) == ".jsonl" {
			offsets[name], err = scan(filepath.Join(r.Dir, name), r.offsets[name], func(r Record) bool { records = append(records, r); return true })
			if err != nil {
				return nil, err
			}
		}
	}
	r.offsets = offsets
	slices.SortFunc(records, func(a, b Record) int { return cmp.Compare(a.Seq, b.Seq) })
	if len(records) > 0 {
		r.read, r.last = r.read+uint64(len(records)), max(r.last, records[len(records)-1].Seq)
	}
	return records, nil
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
	for lines.Scan() {
		var r Record
		err := json.Unmarshal(lines.Bytes(), &r)
		switch {
		case r.Version > Version:
			return 0, fmt.Errorf("%s has the format %d, of a newer agentvm; this one reads %d", path, r.Version, Version)
		case err != nil || r.Version != Version:
			return 0, fmt.Errorf("%s: the line that ends at byte %d is no audit record", path, offset)
		case !yield(r):
			return offset, nil
		}
	}
	if err := lines.Err(); err != nil {
		return 0, fmt.Errorf("%s: %w", path, err)
	}
	return offset, nil
}
