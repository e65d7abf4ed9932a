package journal

import (
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"
)

const logSuffix, dataSuffix = ".log", ".data"

func segmentName(mark int64) string { return fmt.Sprintf("%012d", mark) }

// segmentWriter appends to the two files of one segment. It uses only the system calls that the file server may.
type segmentWriter struct {
	mark      int64
	log, data int
	limit     int64
	// logEnd and dataEnd are what has been committed. reserved is how far the log has blocks.
	logEnd, dataEnd, reserved int64
	// synced is how much of the data is on the disk.
	synced int64
	// batch holds the records that are still to be committed, and dataNext where the data that they name ends.
	batch    []byte
	dataNext int64
}

// ErrLimit is the cause of a refusal at the size limit.
var ErrLimit = errors.New("the undo journal is at its size limit")

func createSegment(dir int, mark, limit int64) (*segmentWriter, error) {
	// The files are empty if they exist, since only a failure of this function leaves them unused.
	const flags = unix.O_RDWR | unix.O_CREAT | unix.O_NOFOLLOW | unix.O_CLOEXEC
	data, err := unix.Openat(dir, segmentName(mark)+dataSuffix, flags, 0o600)
	if err != nil {
		return nil, err
	}
	log, err := unix.Openat(dir, segmentName(mark)+logSuffix, flags, 0o600)
	if err != nil {
		_ = unix.Close(data)
		return nil, err
	}
	return &segmentWriter{mark: mark, log: log, data: data, limit: limit}, nil
}

func (w *segmentWriter) close() {
	if w != nil {
		_, _ = unix.Close(w.log), unix.Close(w.data)
	}
}

func (w *segmentWriter) add(r *record) { w.batch = r.appendTo(w.batch) }

// room returns how far the segment is from its limit.
func (w *segmentWriter) room() int64 { return w.limit - w.logEnd - w.dataNext }

// reserveStep is the least by which the log's blocks grow.
const reserveStep = 32 << 10

// reserve makes sure of room for the batch, and for the records of the outcome, which cannot be refused.
func (w *segmentWriter) reserve(outcome int64) error {
	end := w.logEnd + int64(len(w.batch)) + outcome
	if end+w.dataNext > w.limit {
		return ErrLimit
	}
	if end <= w.reserved {
		return nil
	}
	end += reserveStep
	if err := unix.Fallocate(w.log, unix.FALLOC_FL_KEEP_SIZE, w.logEnd, end-w.logEnd); err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return err
	}
	w.reserved = end
	return nil
}

// commit writes the batch. If that fails, the caller must abort.
func (w *segmentWriter) commit() error {
	if err := writeAt(w.log, w.batch, w.logEnd); err != nil {
		return err
	}
	w.logEnd, w.dataEnd, w.batch = w.logEnd+int64(len(w.batch)), w.dataNext, w.batch[:0]
	return nil
}

// abort drops the batch, and whatever part of it or its data has been written.
func (w *segmentWriter) abort() {
	// Shrinking a file needs no room.
	_, _ = unix.Ftruncate(w.log, w.logEnd), unix.Ftruncate(w.data, w.dataEnd)
	w.batch, w.dataNext, w.reserved = w.batch[:0], w.dataEnd, w.logEnd
}

func writeAt(fd int, data []byte, offset int64) error {
	for len(data) > 0 {
		n, err := unix.Pwritev2(fd, [][]byte{data}, offset, 0)
		if err != nil {
			return err
		}
		data, offset = data[n:], offset+int64(n)
	}
	return nil
}

// A range of cloneSize or more starts at a multiple of cloneAlignment, so that the file system can share its blocks.
const cloneAlignment, cloneSize = 4 << 10, 32 << 10

// saveRange adds a range of a file to the batch. Holes take no room.
func (w *segmentWriter) saveRange(file int, s *State, start, end int64) error {
	for start < end {
		dataStart, dataEnd := start, end
		if s.sparse {
			dataStart, dataEnd = nextData(file, start, end)
		}
		if dataStart > start {
			w.add(&record{kind: savedRange, state: State{ID: s.ID}, offset: start, length: dataStart - start, position: hole})
		}
		if length := dataEnd - dataStart; length > 0 {
			position := w.dataNext
			if length >= cloneSize {
				position = (position + cloneAlignment - 1) / cloneAlignment * cloneAlignment
			}
			// The last sixteenth is for records, so that new files can still be made.
			if length > w.limit-w.limit/16-w.logEnd-int64(len(w.batch))-position {
				return ErrLimit
			}
			if err := CopyRange(w.data, position, file, dataStart, length); err != nil {
				return err
			}
			w.dataNext = position + length
			w.add(&record{kind: savedRange, state: State{ID: s.ID}, offset: dataStart, length: length, position: position})
		}
		start = dataEnd
	}
	return nil
}

// nextData returns the first range with data between two offsets, which is empty and at the end if there is none.
func nextData(file int, start, end int64) (int64, int64) {
	from, err := unix.Seek(file, start, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) || err == nil && from >= end {
		return end, end
	} else if err != nil {
		return start, end
	}
	to, err := unix.Seek(file, from, unix.SEEK_HOLE)
	if err != nil || to <= from {
		return from, end
	}
	return from, min(to, end)
}

// CopyRange copies between two files, with a reflink where their file system has those.
func CopyRange(to int, toOffset int64, from int, fromOffset, length int64) error {
	for length >= cloneSize {
		n, err := unix.CopyFileRange(from, &fromOffset, to, &toOffset, int(min(length, 1<<30)), 0)
		if err != nil || n == 0 {
			break // the files are on two file systems, or the plain copy fails too
		}
		length -= int64(n)
	}
	buffer := make([]byte, min(length, 256<<10))
	for length > 0 {
		n, err := unix.Pread(from, buffer[:min(length, int64(len(buffer)))], fromOffset)
		if err == nil && n == 0 {
			err = io.ErrUnexpectedEOF
		}
		if err == nil {
			err = writeAt(to, buffer[:n], toOffset)
		}
		if err != nil {
			return err
		}
		fromOffset, toOffset, length = fromOffset+int64(n), toOffset+int64(n), length-int64(n)
	}
	return nil
}
