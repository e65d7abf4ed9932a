package gitstore

import (
	"bytes"
	"encoding/binary"
	"io"

	gitbinary "github.com/go-git/go-git/v6/utils/binary"
)

// A reftable's block has a type, a length, records, the offsets of its restart points and their count.
// The first block starts at 0, and has the file's header before its type.
const blockHeaderSize, restartSize, restartCountSize = 4, 3, 2

func uint24(data []byte) int { return int(data[0])<<16 | int(data[1])<<8 | int(data[2]) }

// cursor reads the fields of records. Past the end it sets failed, and returns zero values.
type cursor struct {
	rest   []byte
	failed bool
}

func (c *cursor) take(size int) []byte {
	if size > len(c.rest) {
		c.failed, c.rest = true, nil
		return nil
	}
	taken := c.rest[:size]
	c.rest = c.rest[size:]
	return taken
}

func (c *cursor) Read(p []byte) (int, error) {
	if len(c.rest) == 0 {
		return 0, io.ErrUnexpectedEOF
	}
	return copy(p, c.take(min(len(p), len(c.rest)))), nil
}

func (c *cursor) number() int {
	n, err := gitbinary.ReadVariableWidthInt(c)
	if err != nil || n < 0 {
		c.failed = true
		return 0
	}
	return int(n)
}

// recordVisitor is given a record's key and the three bits that come with that. It consumes the value.
type recordVisitor func(key string, extra uint8, value *cursor) error

// nextKind returns 0 at the end.
func (t *tableReader) nextKind() byte {
	if at := max(t.offset, t.headerSize); at+blockHeaderSize <= len(t.data) {
		return t.data[at]
	}
	return 0
}

// takeBlock returns the next block, unpacked, and the offset of its first record. It finds the block's end as git does.
func (t *tableReader) takeBlock() (block []byte, first int, err error) {
	rest, at := t.data[t.offset:], max(t.offset, t.headerSize)
	first, size := at-t.offset+blockHeaderSize, uint24(t.data[at+1:])
	if size < first+restartCountSize {
		return nil, 0, errMalformedTable
	}
	if t.data[at] == logBlock {
		z := newInflater(io.NewSectionReader(bytes.NewReader(rest), 0, int64(len(rest))), int64(first), t.work)
		defer z.release()
		if err := z.begin(); err != nil {
			return nil, 0, err
		}
		records, err := z.readRest(int64(size-first), maxRefsFile)
		t.offset += int(z.offset())
		return append(rest[:first:first], records...), first, err
	}
	if size > len(rest) || t.blockSize != 0 && size > t.blockSize {
		return nil, 0, errMalformedTable
	}
	end := size
	if size < t.blockSize && size < len(rest) && rest[size] == 0 {
		end = min(t.blockSize, len(rest))
	}
	if len(bytes.TrimLeft(rest[size:end], "\x00")) > 0 {
		return nil, 0, errMalformedTable
	}
	t.offset += end
	return rest[:size], first, nil
}

// readBlock visits the next block's records. Their keys must ascend from after, and each restart point must be a record with a whole key.
func (t *tableReader) readBlock(after string, visit recordVisitor) (blockRef, error) {
	read := blockRef{after, uint64(t.offset)}
	block, first, err := t.takeBlock()
	if err != nil {
		return read, err
	}
	countAt := len(block) - restartCountSize
	end := countAt - restartSize*int(binary.BigEndian.Uint16(block[countAt:]))
	if end <= first || end == countAt || uint24(block[end:]) != first {
		return read, errMalformedTable
	}
	restarts, records := block[end:countAt], &cursor{rest: block[first:end]}
	for len(records.rest) > 0 {
		shareable := read.lastKey
		if len(restarts) > 0 && uint24(restarts) == end-len(records.rest) {
			restarts, shareable = restarts[restartSize:], ""
		}
		shared, sizeAndExtra := records.number(), records.number()
		suffix := records.take(sizeAndExtra >> 3)
		if records.failed || shared > len(shareable) {
			return read, errMalformedTable
		}
		if err := t.work.spend(int64(shared) + 16); err != nil {
			return read, err
		}
		key := shareable[:shared] + string(suffix)
		if err := visit(key, uint8(sizeAndExtra&7), records); err != nil {
			return read, err
		}
		if records.failed || key <= read.lastKey {
			return read, errMalformedTable
		}
		read.lastKey = key
	}
	if len(restarts) > 0 {
		return read, errMalformedTable
	}
	return read, nil
}
