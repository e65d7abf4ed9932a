package history

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/internal/journal/restore"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/share/credentials"
)

// Status is what a run did to a file.
type Status string

// The statuses.
const (
	Added    Status = "added"
	Modified Status = "modified"
	Deleted  Status = "deleted"
	Renamed  Status = "renamed"
)

// File is the change to one file, link or directory outside git's own.
type File struct {
	Path   string `json:"path"`
	Status Status `json:"status"`
	// From is where a renamed file was.
	From string `json:"from,omitempty"`
	// OldMode and NewMode are in octal, with the file's type.
	OldMode    string `json:"old_mode,omitempty"`
	NewMode    string `json:"new_mode,omitempty"`
	Insertions int    `json:"insertions"`
	Deletions  int    `json:"deletions"`
	// Hunks is the body of a unified diff, with placeholders for credentials.
	Hunks string `json:"hunks,omitempty"`
	// Note says what the hunks do not show.
	Note string `json:"note,omitempty"`
}

// GitModes returns the modes as git has them. One is empty for what git does not track, such as a directory.
func (f File) GitModes() (before, after string) { return gitMode(f.OldMode), gitMode(f.NewMode) }

func gitMode(octal string) string {
	switch mode, _ := strconv.ParseUint(octal, 8, 32); { // an empty one has no type
	case mode&unix.S_IFMT == unix.S_IFLNK:
		return "120000"
	case mode&unix.S_IFMT != unix.S_IFREG:
		return ""
	case mode&unix.S_IXUSR != 0:
		return "100755"
	}
	return "100644"
}

// Diff is what a run changed.
type Diff struct {
	Entry
	tree    *restore.Tree
	changed []*journal.Change
	// volumes say which of each mount's files have credentials.
	volumes map[string]*credentials.Volume
}

// Diff finds a run as [History.Undo] does, and takes the changes at or below some absolute paths, or all.
func (h *History) Diff(id string, paths []string) (*Diff, error) {
	tree, err := h.open(id, paths)
	if err != nil {
		return nil, err
	}
	d := &Diff{tree: tree, volumes: map[string]*credentials.Volume{}}
	for _, c := range tree.Changed() {
		if restore.Selects(paths, c.Path) {
			d.changed = append(d.changed, c)
		}
	}
	d.Entry = h.entry(tree, d.changed)
	return d, nil
}

// Close releases the run's volumes.
func (d *Diff) Close() { d.tree.Close() }

// Top returns the volume that a path is in, or for a file that is mounted by itself its directory.
func (d *Diff) Top(file string) string {
	top := file[:strings.LastIndex(file, "/")]
	for _, m := range d.tree.Run.Journal.Mounts {
		if !m.IsFile && policy.Within(m.Path, file) && len(m.Path) < len(top) {
			top = m.Path
		}
	}
	return top
}

// renames returns the source of each renamed file, and the set of those sources.
func (d *Diff) renames() (sources map[*journal.Change]*journal.Change, moved map[*journal.Change]bool) {
	gone := map[*journal.Version]*journal.Change{}
	for _, c := range d.changed {
		if restore.HasFile(c.Original) && !restore.HasFile(c.Result) && d.tree.GitDir(c.Path) == "" {
			gone[c.Original] = c
		}
	}
	sources, moved = map[*journal.Change]*journal.Change{}, map[*journal.Change]bool{}
	for _, c := range d.changed {
		if from := gone[c.Result]; from != nil && !restore.HasFile(c.Original) && !moved[from] && d.tree.GitDir(c.Path) == "" {
			sources[c], moved[from] = from, true
		}
	}
	return sources, moved
}

// All returns the files by path, and reads each when its turn comes. A directory counts only if its own mode changed, or it is empty.
func (d *Diff) All() iter.Seq[File] {
	sources, moved := d.renames()
	return func(yield func(File) bool) {
		for i, c := range d.changed {
			hasEntries := i+1 < len(d.changed) && policy.Within(c.Path, d.changed[i+1].Path)
			isDir := !restore.HasFile(c.Original) && !restore.HasFile(c.Result)
			if moved[c] || d.tree.GitDir(c.Path) != "" || isDir && hasEntries && (c.Original == nil || c.Result == nil) {
				continue
			}
			for _, f := range d.files(c, cmp.Or(sources[c], c)) {
				if !yield(f) {
					return
				}
			}
		}
	}
}

// files returns one change, or for a change of type a deletion and an addition.
func (d *Diff) files(c, from *journal.Change) []File {
	before, after := d.before(from), d.after(c)
	if before.mode != 0 && after.mode != 0 && before.mode&unix.S_IFMT != after.mode&unix.S_IFMT {
		return []File{d.file(from, from, before, side{}), d.file(c, c, side{}, after)}
	}
	return []File{d.file(c, from, before, after)}
}

// side is a file before or after the run.
type side struct {
	mode uint32
	text string
	// note says why there is no text.
	note string
}

func (d *Diff) file(c, from *journal.Change, before, after side) File {
	f := File{Path: c.Path, Status: Modified, OldMode: octal(before.mode), NewMode: octal(after.mode), Note: cmp.Or(after.note, before.note)}
	switch {
	case from != c:
		f.Status, f.From = Renamed, from.Path
	case before.mode == 0:
		f.Status = Added
	case after.mode == 0:
		f.Status = Deleted
	}
	if from.Original == c.Result && c.Result != nil && !c.Result.Wrote {
		if f.Note = ""; from == c && before.mode == after.mode {
			f.Note = "its owner or extended attributes changed"
		}
		return f
	}
	if f.Note != "" {
		return f
	}
	old, oldNote := d.hide(from.Path, before, after)
	shown, note := d.hide(c.Path, after, before)
	if f.Note = cmp.Or(note, oldNote); f.Note != "" {
		return f
	}
	if old == shown && before.text != after.text {
		f.Note = "only hidden credentials changed"
	}
	_, f.Hunks, _ = strings.Cut(udiff.Unified("a", "b", old, shown), "+++ b\n")
	for line := range strings.Lines(f.Hunks) {
		switch line[0] {
		case '+':
			f.Insertions++
		case '-':
			f.Deletions++
		}
	}
	return f
}

func octal(mode uint32) string {
	if mode == 0 {
		return ""
	}
	return strconv.FormatUint(uint64(mode), 8)
}

// maxDiffed is far more than anyone reads, and bounds the time that a diff takes.
const maxDiffed = 1 << 20

func readSide(s journal.State, open func() (io.ReadCloser, error)) side {
	result := side{mode: s.Mode, text: s.Target}
	switch {
	case s.IsDir():
		result.note = "a directory"
	case s.IsRegular() && s.Size > maxDiffed:
		result.note = fmt.Sprintf("a large file, of %d bytes", s.Size)
	case s.IsRegular():
		contents, err := open()
		var data []byte
		if err == nil {
			defer contents.Close()
			data, err = io.ReadAll(io.LimitReader(contents, maxDiffed))
		}
		if result.text = string(data); err != nil {
			result.note = "not shown: " + err.Error()
		} else if !utf8.Valid(data) || strings.Contains(result.text, "\x00") {
			result.note = fmt.Sprintf("a binary file, of %d bytes", s.Size)
		}
	}
	return result
}

func (d *Diff) before(c *journal.Change) side {
	if c.Original == nil || c.Original.IsDir() && restore.HasFile(c.Result) {
		return side{}
	}
	return readSide(c.Original.State, func() (io.ReadCloser, error) { return d.tree.Contents(c.Original) })
}

// after reads the file as the run left it: from its place, or from the journal of a later run that changed it.
func (d *Diff) after(c *journal.Change) side {
	now, err := d.tree.Stat(c.Path)
	var left journal.State
	if c.Unfinished || c.Result != nil && c.Result.Unsettled {
		left = now
	} else if c.Result != nil {
		left = c.Result.Left
	}
	if left.IsDir() && restore.HasFile(c.Original) {
		return side{}
	}
	return readSide(left, func() (io.ReadCloser, error) {
		if err == nil && d.tree.Same(now, left) {
			return d.tree.OpenFile(c.Path, now)
		}
		if later := d.tree.Later(c.Result); later != nil {
			return d.tree.Contents(later)
		}
		return nil, errChangedSince
	})
}

var errChangedSince = errors.New("it has been changed or removed since the run")

// hide returns a side's text with placeholders for its credentials, or says why it is not shown.
func (d *Diff) hide(file string, s, other side) (text, note string) {
	if s.mode&unix.S_IFMT != unix.S_IFREG || s.text == "" {
		return s.text, ""
	}
	top := d.Top(file)
	if d.volumes[top] == nil {
		d.volumes[top] = credentials.NewVolume(credentials.Mounted{top}, top, top, nil)
		if slices.Contains(d.Mounts, top) {
			d.volumes[top].FindLinks(credentials.FullSearch)
		}
	}
	rule := d.volumes[top].Rule(file[len(top):])
	if rule.IsZero() {
		rule = credentials.GuessRule(s.text, other.text) // it may have one from a link in another volume
	}
	review, _ := credentials.NewReview(rule, s.text, "") // an error concerns only the text that would be applied
	if review.Before == "" {
		return "", "not shown: it holds credentials"
	}
	return review.Before, ""
}
