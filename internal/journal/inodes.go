package journal

import "math"

// Span is the part of a file's contents that a change can destroy.
type Span struct{ Start, End int64 }

var (
	// Appended is the span of a change that only adds to a file.
	Appended = Span{math.MaxInt64, math.MaxInt64}
	// Everything is all of a file.
	Everything = From(0)
)

// From returns the span from an offset to a file's end. A negative one could be anywhere.
func From(offset int64) Span { return Span{max(offset, 0), math.MaxInt64} }

// Range returns the span of a length at an offset.
func Range(offset, length int64) Span {
	if offset < 0 || length < 0 || offset+length < 0 {
		return From(offset)
	}
	return Span{offset, offset + length}
}

const (
	// wholeSize is the size up to which any change saves all of a file, so that its earlier version does not depend on the present one.
	wholeSize = 4 << 20
	// overwrittenSize is the same for a change that destroys a part of the file, if that fits a share of the journal's room.
	overwrittenSize, shareOfRoom = 256 << 20, 8
	// A larger file is saved in up to maxBlocks blocks, of minBlock bytes or more.
	minBlock, maxBlocks = 64 << 10, 32 << 10
)

type inodeKey struct {
	ID
	device uint64
}

// inodeState is what a recorder knows of a file that has been changed in the present segment.
type inodeState struct {
	// stamp is as the last change left it. Any other shows that someone else has changed the file.
	stamp stamp
	// size is that of the earlier version. It is zero once all of that is saved, and for a new file.
	size int64
	// saved has a bit for each block.
	saved []uint64
	// slot is where the log has the file's last record, if the next outcome can overwrite that.
	slot int64
	// wrote is set once the log shows that the file is new, or that its contents have changed.
	wrote bool
	// contested is set if someone else writes it too. Saving all of a shared log at each turn would soon fill the journal.
	contested bool
}

func (i *inodeState) blockSize() int64 { return (i.size/maxBlocks/minBlock + 1) * minBlock }

func (i *inodeState) isSaved(block int64) bool {
	return i.saved != nil && i.saved[block/64]&(1<<(block%64)) != 0
}

// unsaved returns the ranges that must be saved before a span is destroyed, in a journal with some room left.
func (i *inodeState) unsaved(span Span, room int64) (ranges []Span) {
	overwrites := span.Start < min(span.End, i.size)
	if i.size <= minBlock || !i.contested && (i.size <= wholeSize || overwrites && i.size <= min(overwrittenSize, room/shareOfRoom)) {
		span = Everything
	}
	if span.End = min(span.End, i.size); span.Start >= span.End {
		return nil
	}
	size := i.blockSize()
	for block := span.Start / size; block <= (span.End-1)/size; block++ {
		start := block * size
		end := start + min(size, i.size-start)
		switch last := len(ranges) - 1; {
		case i.isSaved(block):
		case last >= 0 && ranges[last].End == start:
			ranges[last].End = end
		default:
			ranges = append(ranges, Span{start, end})
		}
	}
	return ranges
}

// inodeTable forgets everything when it is full, which only costs room: a file is then saved again.
type inodeTable struct {
	byKey map[inodeKey]*inodeState
	bytes int
}

const inodeBytes, maxTableBytes = 160, 32 << 20

// get returns nil unless the file is as the last change left it.
func (t *inodeTable) get(s *State) *inodeState {
	if i := t.byKey[inodeKey{s.ID, s.device}]; i != nil && i.stamp == s.stamp() {
		return i
	}
	t.forget(s)
	return nil
}

// add takes a file of which size bytes are still to be saved.
func (t *inodeTable) add(s *State, size int64) *inodeState {
	if t.forget(s); t.byKey == nil || t.bytes > maxTableBytes {
		*t = inodeTable{byKey: map[inodeKey]*inodeState{}}
	}
	i := &inodeState{stamp: s.stamp()}
	if s.IsRegular() {
		i.size = size
	}
	t.byKey[inodeKey{s.ID, s.device}], t.bytes = i, t.bytes+inodeBytes
	return i
}

func (t *inodeTable) forget(s *State) {
	key := inodeKey{s.ID, s.device}
	if i := t.byKey[key]; i != nil {
		t.bytes -= inodeBytes + 8*len(i.saved)
		delete(t.byKey, key)
	}
}

// markSaved takes ranges that [inodeState.unsaved] returned.
func (t *inodeTable) markSaved(i *inodeState, ranges []Span) {
	if len(ranges) == 1 && ranges[0] == (Span{0, i.size}) {
		i.size = 0
		return
	}
	size := i.blockSize()
	for _, r := range ranges {
		if i.saved == nil {
			i.saved = make([]uint64, i.size/size/64+1)
			t.bytes += 8 * len(i.saved)
		}
		for block := r.Start / size; block <= (r.End-1)/size; block++ {
			i.saved[block/64] |= 1 << (block % 64)
		}
	}
}
