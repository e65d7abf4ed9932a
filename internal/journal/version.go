package journal

import (
	"cmp"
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
func (v *Version) Extents() (extents []Extent) {
	for _, e := range v.saved {
		start, end := e.Offset, min(e.Offset+e.Length, v.Size)
		i, _ := slices.BinarySearchFunc(extents, start, func(have Extent, offset int64) int { return cmp.Compare(have.Offset+have.Length, offset+1) })
		for ; start < end; i++ {
			if i < len(extents) && extents[i].Offset <= start {
				start = extents[i].Offset + extents[i].Length
				continue
			}
			part := Extent{start, end - start, e.data, e.position}
			if i < len(extents) {
				part.Length = min(end, extents[i].Offset) - start
			}
			if e.position != hole {
				part.position += start - e.Offset
			}
			extents, start = slices.Insert(extents, i, part), start+part.Length
		}
	}
	return extents
}

// Unsaved returns the ranges that [Version.Extents] lacks.
func (v *Version) Unsaved() (spans []Span) {
	if !v.IsRegular() {
		return nil
	}
	var start int64
	for _, e := range append(v.Extents(), Extent{Offset: v.Size}) {
		if e.Offset > start {
			spans = append(spans, Span{start, e.Offset})
		}
		start = e.Offset + e.Length
	}
	return spans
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
