package journal

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
)

// A log is a sequence of records. Each has its length and its CRC-32, of four bytes each, and then its kind and fields.

type recordKind byte

const (
	// beforeEntry has a path's state before its directory entry changes, and afterEntry the outcome.
	beforeEntry recordKind = iota + 1
	afterEntry
	// beforeInode has a file's state before it changes in place, and afterInode the outcome.
	beforeInode
	afterInode
	// savedRange says where a range of an inode's earlier contents is in the data file.
	savedRange
	// rewritten says that an undo has given an earlier version a new inode or modification time.
	rewritten
)

type recordFlags byte

const (
	// created is for an inode that the change has made.
	created recordFlags = 1 << iota
	// wroteContents is for a change to more than attributes.
	wroteContents
	// rescued is for a git object that is saved although the sandbox made it.
	rescued
	leftOut
	hasXattrs
)

type record struct {
	kind  recordKind
	flags recordFlags
	// path starts with /, which alone is the volume's top. It is empty if it is unknown.
	volume int
	path   string
	// state has only an ID for savedRange, and only that, the size and the time for rewritten.
	state State
	// offset and length are in the file, and position in the data file, or hole.
	offset, length, position int64
	// earlier and earlierID are the modification time and the inode that rewritten stands for.
	earlier   int64
	earlierID ID
}

const (
	hole       = -1
	frameBytes = 8
	maxRecord  = 1 << 20
	// stampRecordBytes is the length of a record with a state and no texts.
	stampRecordBytes = 2 + 24 + 16 + 16 + 4
)

var le = binary.LittleEndian

func appendText(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = le.AppendUint64(b, uint64(n))
	}
	return b
}

func appendID(b []byte, id ID) []byte {
	return appendNumbers(b, int64(id.Inode), id.Born, int64(id.Device))
}

func (r *record) appendTo(b []byte) []byte {
	start, s, flags := len(b), &r.state, r.flags
	if s.LeftOut {
		flags |= leftOut
	}
	if s.HasXattrs {
		flags |= hasXattrs
	}
	b = append(appendNumbers(b, 0), byte(r.kind), byte(flags))
	switch r.kind {
	case savedRange:
		b = appendNumbers(appendID(b, s.ID), r.offset, r.length, r.position)
	case rewritten:
		b = appendNumbers(appendID(appendID(b, s.ID), r.earlierID), s.Size, s.Modified, r.earlier)
	default:
		b = appendNumbers(appendID(b, s.ID), s.Size, s.Modified)
		b = le.AppendUint32(le.AppendUint32(le.AppendUint32(le.AppendUint32(b, s.Mode), s.UID), s.GID), s.Links)
		b = appendText(appendText(appendText(binary.AppendUvarint(b, uint64(r.volume)), r.path), s.Target), string(s.Xattrs))
	}
	body := b[start+frameBytes:]
	le.PutUint32(b[start:], uint32(len(body)))
	le.PutUint32(b[start+4:], crc32.ChecksumIEEE(body))
	return b
}

// decoder gives zeros once it has failed.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) take(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		d.rest, d.failed = nil, true
		return make([]byte, 8)
	}
	taken := d.rest[:n]
	d.rest = d.rest[n:]
	return taken
}

func (d *decoder) number() int64 { return int64(le.Uint64(d.take(8))) }

func (d *decoder) word() uint32 { return le.Uint32(d.take(4)) }

func (d *decoder) count() uint64 {
	value, n := binary.Uvarint(d.rest)
	if n <= 0 || value > maxRecord {
		d.rest, d.failed = nil, true
		return 0
	}
	d.rest = d.rest[n:]
	return value
}

func (d *decoder) text() string { return string(d.take(d.count())) }

func (d *decoder) id() ID { return ID{uint64(d.number()), d.number(), uint64(d.number())} }

func decodeRecord(body []byte) (r record, ok bool) {
	d, s := decoder{rest: body}, &r.state
	head := d.take(2)
	r.kind, r.flags = recordKind(head[0]), recordFlags(head[1])
	switch r.kind {
	case savedRange:
		s.ID, r.offset, r.length, r.position = d.id(), d.number(), d.number(), d.number()
		ok = r.offset >= 0 && r.length > 0 && r.offset+r.length > 0 && r.position >= hole
	case rewritten:
		s.ID, r.earlierID = d.id(), d.id()
		s.Size, s.Modified, r.earlier, ok = d.number(), d.number(), d.number(), true
	case beforeEntry, afterEntry, beforeInode, afterInode:
		s.ID, s.Size, s.Modified = d.id(), d.number(), d.number()
		s.Mode, s.UID, s.GID, s.Links = d.word(), d.word(), d.word(), d.word()
		r.volume, r.path, s.Target, s.Xattrs = int(d.count()), d.text(), d.text(), Xattrs(d.text())
		s.LeftOut, s.HasXattrs, ok = r.flags&leftOut != 0, r.flags&hasXattrs != 0, s.Size >= 0
	}
	return r, ok && !d.failed
}

var errDamaged = errors.New("a record is damaged")

// readRecords visits a log's records. A last one that is cut short was never acted on, and is no error.
func readRecords(log io.Reader, visit func(*record)) error {
	in, frame, body := bufio.NewReaderSize(log, 64<<10), make([]byte, frameBytes), []byte(nil)
	for {
		_, err := io.ReadFull(in, frame)
		length := int(le.Uint32(frame))
		if err == nil && length > maxRecord {
			return errDamaged
		}
		if err == nil {
			body = append(body[:0], make([]byte, length)...)
			_, err = io.ReadFull(in, body)
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		} else if err != nil {
			return err
		}
		r, ok := decodeRecord(body)
		switch {
		case ok && crc32.ChecksumIEEE(body) == le.Uint32(frame[4:]):
			visit(&r)
		case r.kind == afterInode && length == stampRecordBytes:
			// It is being overwritten. Without it, the file counts as changed by someone else.
		default:
			return errDamaged
		}
	}
}
