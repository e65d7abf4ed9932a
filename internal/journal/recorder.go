package journal

import (
	"bytes"
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/paths"
)

// Recorder writes one journal. Each of its methods saves what a change would destroy, runs the change, and records
// the outcome. It is safe for concurrent use.
type Recorder struct {
	segments, marks *os.File
	limit           int64

	// layout is held for writing while a directory entry changes, and for reading while a file changes in place.
	layout sync.RWMutex
	// files has one lock for many inodes, which is held while one of them changes in place.
	files [64]sync.Mutex

	// mu guards the rest.
	mu      sync.Mutex
	segment *segmentWriter
	inodes  inodeTable
	// observe, if it is set, gets each record that is committed.
	observe func(*record)
}

// NewRecorder takes a journal's directory of segments and its marks, and closes them in [Recorder.Close].
// limit bounds each segment's size.
func NewRecorder(segments, marks *os.File, limit int64) *Recorder {
	return &Recorder{segments: segments, marks: marks, limit: limit}
}

// Close must follow the last change.
func (r *Recorder) Close() {
	r.segment.close()
	r.segments.Close()
	r.marks.Close()
}

// Sync writes the saved contents to the disk, with their records. It does nothing if none have been saved since the last time.
func (r *Recorder) Sync() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.segment
	if w == nil || w.synced == w.dataEnd {
		return nil
	}
	for _, fd := range []int{w.data, w.log} {
		if err := unix.Fdatasync(fd); err != nil {
			return err
		}
	}
	w.synced = w.dataEnd
	return nil
}

// Refusal is the error of a change that was not made, because it could not have been undone.
type Refusal struct {
	Path  string
	Cause error
}

func (e *Refusal) Error() string { return "the undo journal cannot keep it: " + e.Cause.Error() }

func (e *Refusal) Unwrap() error { return e.Cause }

// enter starts a new segment if a mark has been added. Every change to the old one has ended by then.
func (r *Recorder) enter() error {
	var st unix.Stat_t
	if err := unix.Fstat(int(r.marks.Fd()), &st); err != nil {
		return err
	}
	isCurrent := func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.segment != nil && r.segment.mark >= st.Size
	}
	if isCurrent() {
		return nil
	}
	r.layout.Lock()
	defer r.layout.Unlock()
	if isCurrent() {
		return nil
	}
	next, err := createSegment(int(r.segments.Fd()), st.Size, r.limit)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.segment.close()
	r.segment, r.inodes = next, inodeTable{}
	return nil
}

// commit needs mu. If it fails, the caller must abort.
func (r *Recorder) commit() error {
	batch := r.segment.batch
	if err := r.segment.commit(); err != nil || r.observe == nil {
		return err
	}
	return readRecords(bytes.NewReader(batch), r.observe)
}

// commitBefore is for the records that precede a change. It keeps room for an outcome of some size.
func (r *Recorder) commitBefore(outcome int64) error {
	if err := r.segment.reserve(outcome); err != nil {
		return err
	}
	return r.commit()
}

// Volume is a directory or a file whose changes a recorder keeps.
type Volume struct {
	recorder *Recorder
	index    int
	// prefix is the volume's path on the host, which says whether it is in a git directory.
	prefix  string
	leftOut remakeable
}

// Volume takes the index of one of the header's volumes, and a descriptor of it that stays open.
func (r *Recorder) Volume(index int, hostPath string, top int) *Volume {
	return &Volume{recorder: r, index: index, prefix: hostPath, leftOut: remakeable{top: top}}
}

// Edit describes a change to a file in place.
type Edit struct {
	// Contents is set if it changes those, and Destroys is then the part that it can overwrite or cut off.
	Contents bool
	Destroys Span
	Xattrs   bool
}

func (e Edit) flags() recordFlags {
	if e.Contents {
		return wroteContents
	}
	return 0
}

// Change runs an edit of the file at fd, which has an inode number.
// locate returns its path in the volume, which is / for the top, or nothing if it has none there.
func (v *Volume) Change(fd int, inode uint64, edit Edit, locate func() string, change func() error) error {
	r := v.recorder
	if err := r.enter(); err != nil {
		return &Refusal{locate(), err}
	}
	r.layout.RLock()
	defer r.layout.RUnlock()
	lock := &r.files[inode%uint64(len(r.files))]
	lock.Lock()
	defer lock.Unlock()
	s, err := Stat(fd, "")
	var known *inodeState
	if err == nil {
		known, err = v.beforeChange(fd, &s, edit, locate)
	}
	if err != nil {
		return &Refusal{locate(), err}
	}
	if known != nil {
		defer r.afterChange(fd, &s, edit, known)
	}
	return change()
}

// beforeChange returns nil for a file that is left out.
func (v *Volume) beforeChange(fd int, s *State, edit Edit, locate func() string) (known *inodeState, err error) {
	r := v.recorder
	r.mu.Lock()
	defer r.mu.Unlock()
	_, seen := r.inodes.byKey[inodeKey{s.ID, s.device}]
	if known = r.inodes.get(s); known == nil {
		file := locate()
		if v.leftOut.covers(file) {
			// Another of its names may be precious.
			if file = ""; s.IsDir() || s.Links < 2 {
				return nil, nil
			}
		}
		if s.Links == 0 {
			return nil, nil
		}
		if err := s.addXattrs(fd); err != nil {
			return nil, err
		}
		r.segment.add(&record{kind: beforeInode, flags: edit.flags(), volume: v.index, path: file, state: *s})
		known = r.inodes.add(s, s.Size)
		known.contested = seen
	} else if !known.wrote {
		// The log does not show a change yet, and must if the writer is killed before the outcome.
		r.segment.add(&record{kind: beforeInode, flags: edit.flags(), state: *s})
		known.slot = 0
	}
	var ranges []Span
	if edit.Contents {
		ranges = known.unsaved(edit.Destroys, r.segment.room())
	}
	if len(ranges) > 0 {
		err = r.save(fd, s, ranges)
	}
	if err == nil && (len(r.segment.batch) > 0 || known.slot == 0 || edit.Xattrs) {
		err = r.commitBefore(frameBytes + stampRecordBytes)
	}
	if err != nil {
		if !known.wrote {
			r.inodes.forget(s)
		}
		r.segment.abort()
		return nil, err
	}
	r.inodes.markSaved(known, ranges)
	return known, nil
}

func (s *State) addXattrs(fd int) (err error) {
	if s.IsRegular() || s.IsDir() {
		s.Xattrs, err = ReadXattrs(fd)
		s.HasXattrs = err == nil
	}
	return err
}

// save adds ranges of the file at fd to the batch.
func (r *Recorder) save(fd int, s *State, ranges []Span) error {
	file, err := unix.Open(paths.OfFD(fd), unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NOATIME, 0)
	if errors.Is(err, unix.EPERM) {
		file, err = unix.Open(paths.OfFD(fd), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		return err
	}
	defer unix.Close(file)
	for _, span := range ranges {
		if err := r.segment.saveRange(file, s, span.Start, span.End); err != nil {
			return err
		}
	}
	return nil
}

// afterChange records the outcome. If that fails, the file counts as changed by someone else, and undo keeps it.
func (r *Recorder) afterChange(fd int, before *State, edit Edit, known *inodeState) {
	s, err := Stat(fd, "")
	if err == nil && edit.Xattrs {
		err = s.addXattrs(fd)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// An overlay gives a file a new birth time when it copies that up.
	s.ID, s.Target, known.stamp = before.ID, "", s.stamp()
	outcome, w := record{kind: afterInode, state: s}, r.segment
	known.wrote = known.wrote || edit.Contents
	if err == nil && known.slot > 0 && !edit.Xattrs && r.observe == nil {
		// A file that is written a million times takes one record.
		var buffer [frameBytes + stampRecordBytes]byte
		err = writeAt(w.log, outcome.appendTo(buffer[:0]), known.slot)
	} else if err == nil {
		if known.slot = w.logEnd; edit.Xattrs {
			known.slot = 0
		}
		w.add(&outcome)
		err = r.commit()
	}
	if err != nil {
		w.abort()
		r.inodes.forget(before)
	}
}

// Rewritten records that an earlier version is about to come back with another inode, or another modification time.
func (r *Recorder) Rewritten(earlier State, inode ID, modified int64) error {
	if err := r.enter(); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.segment.add(&record{kind: rewritten, state: State{ID: inode, Size: earlier.Size, Modified: modified}, earlier: earlier.Modified, earlierID: earlier.ID})
	err := r.commitBefore(0)
	if err != nil {
		r.segment.abort()
	}
	return err
}
