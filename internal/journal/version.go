package journal

import (
	"errors"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Version is a file as it was when the sandbox first came to change it, or first after someone else had.
type Version struct {
	State
	// Left is how the run left the inode, and Wrote is set if the run changed its contents.
	Left  State
	Wrote bool
	// Unsettled is set if the outcome of the run's last change to the inode is not on record.
	Unsettled bool
	// Last is its state in the last record that has been read, which can be a later run's.
	// WroteLast is set if any record has changed its contents, and LastPath is where it was last seen.
	Last      State
	WroteLast bool
	LastPath  string
	// Superseded is set if someone else has changed the inode. What had not been saved by then may have
	// their changes, and Mixed is set if some of that has been saved since.
	Superseded, Mixed bool

	// created is set for a file that the sandbox made, which has no earlier state.
	created bool
	// links is how many names it had in the last record.
	links uint32
	// saved has the ranges in the order in which they were saved. The first counts where two overlap.
	saved []Extent
	// extents and unsaved follow from the first merged of those.
	extents []Extent
	unsaved []Span
	merged  int
	// waiting are the inode's earlier versions that still lack ranges.
	waiting []*Version
}

// IsNew reports whether the sandbox made the file.
func (v *Version) IsNew() bool { return v.created }

// Extent is a range of a version's contents that a journal has.
type Extent struct {
	Offset, Length int64
	// data is the file that has it at position.
	data     string
	position int64
}

// Extents returns what is saved, in order and without overlaps. The rest is still in the inode itself.
func (v *Version) Extents() []Extent {
	v.merge()
	return slices.Clip(v.extents)
}

// Unsaved returns the ranges that [Version.Extents] lacks.
func (v *Version) Unsaved() []Span {
	if !v.IsRegular() || v.Size == 0 {
		return nil
	}
	if v.merge(); v.merged == 0 {
		return []Span{{0, v.Size}}
	}
	return slices.Clip(v.unsaved)
}

// merge takes up what has been saved since the last time. That adds nothing to a whole version.
func (v *Version) merge() {
	if v.merged == len(v.saved) || v.merged > 0 && len(v.unsaved) == 0 {
		return
	}
	v.extents, v.merged, v.unsaved = overlay(v.extents, flatten(v.saved[v.merged:], v.Size)), len(v.saved), nil
	var start int64
	for _, e := range append(slices.Clip(v.extents), Extent{Offset: v.Size}) {
		if e.Offset > start {
			v.unsaved = append(v.unsaved, Span{start, e.Offset})
		}
		start = e.end()
	}
}

// flatten sorts one extent or more, and cuts them off at a size. The first counts where two overlap.
func flatten(saved []Extent, size int64) []Extent {
	if half := len(saved) / 2; half > 0 {
		return overlay(flatten(saved[:half], size), flatten(saved[half:], size))
	}
	return saved[0].appendPart(nil, 0, size)
}

// overlay fills the gaps between sorted extents from others.
func overlay(upper, lower []Extent) (all []Extent) {
	var covered int64
	for _, e := range lower {
		for ; len(upper) > 0 && upper[0].Offset < e.end(); upper = upper[1:] {
			all = append(e.appendPart(all, covered, upper[0].Offset), upper[0])
			covered = upper[0].end()
		}
		all = e.appendPart(all, covered, e.end())
	}
	return append(all, upper...)
}

func (e Extent) end() int64 { return e.Offset + e.Length }

// appendPart adds what the extent has between two offsets, if that is anything.
func (e Extent) appendPart(extents []Extent, start, end int64) []Extent {
	if start, end = max(start, e.Offset), min(end, e.end()); start >= end {
		return extents
	}
	if !e.IsHole() {
		e.position += start - e.Offset
	}
	return append(extents, Extent{start, end - start, e.data, e.position})
}

// IsWhole reports whether the journals have all of the version.
func (v *Version) IsWhole() bool { return len(v.Unsaved()) == 0 }

// IsHole reports whether the range has only zeros, and took no room.
func (e Extent) IsHole() bool { return e.position == hole }

func (e Extent) open() (*os.File, error) {
	return os.OpenFile(e.data, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
}

// CopyTo writes the range to its place in a file. It does nothing for a hole.
func (e Extent) CopyTo(file int) error {
	if e.IsHole() {
		return nil
	}
	data, err := e.open()
	if err != nil {
		return err
	}
	defer data.Close()
	return CopyRange(file, e.Offset, int(data.Fd()), e.position, e.Length)
}

// Reader returns the version's contents. What is not saved comes from the inode, which may be nil for a whole version.
func (v *Version) Reader(inode io.ReaderAt) io.Reader {
	var parts []io.Reader
	var start int64
	for _, e := range append(v.Extents(), Extent{Offset: v.Size}) {
		if e.Offset > start {
			parts = append(parts, io.NewSectionReader(inode, start, e.Offset-start))
		}
		parts, start = append(parts, io.NewSectionReader(e, 0, e.Length)), e.Offset+e.Length
	}
	return io.MultiReader(parts...)
}

// ReadAt takes an offset in the range.
func (e Extent) ReadAt(buffer []byte, offset int64) (int, error) {
	if e.IsHole() {
		clear(buffer)
		return len(buffer), nil
	}
	data, err := e.open()
	if err != nil {
		return 0, err
	}
	defer data.Close()
	n, err := data.ReadAt(buffer, e.position+offset)
	if n < len(buffer) && errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}
