package gitstore

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
)

const (
	indexMagic = "\xfftOc\x00\x00\x00\x02"
	// indexIDs is the offset of the ids, after the fan-out table.
	indexIDs = len(indexMagic) + 256*4
	// largeOffset marks an offset as a position in the table of 8-byte offsets.
	largeOffset = 1 << 31
)

var errMalformedIndex = errors.New("a pack's index is malformed")

// packIndex is an idx file of version 2. Only its fan-out table is in memory.
type packIndex struct {
	file     *io.SectionReader
	hashSize int
	// fanout counts the ids whose first byte is at most each value.
	fanout [256]uint32
	// crcs, offsets and largeOffsets are where those tables start, and trailer where they end.
	crcs, offsets, largeOffsets, trailer int64
}

func openIndex(file *io.SectionReader, hashSize int) (*packIndex, error) {
	header, err := readAt(file, 0, indexIDs)
	if err != nil || string(header[:len(indexMagic)]) != indexMagic {
		return nil, errors.New("a pack's index is not of version 2")
	}
	x := &packIndex{file: file, hashSize: hashSize}
	for i := range x.fanout {
		x.fanout[i] = binary.BigEndian.Uint32(header[len(indexMagic)+4*i:])
		if i > 0 && x.fanout[i] < x.fanout[i-1] {
			return nil, errMalformedIndex
		}
	}
	count := int64(x.count())
	x.crcs = int64(indexIDs) + count*int64(hashSize)
	x.offsets = x.crcs + 4*count
	x.largeOffsets = x.offsets + 4*count
	x.trailer = file.Size() - 2*int64(hashSize)
	if extra := x.trailer - x.largeOffsets; extra < 0 || extra%8 != 0 || extra/8 > max(count-1, 0) {
		return nil, errMalformedIndex
	}
	return x, nil
}

func (x *packIndex) count() uint32 { return x.fanout[255] }

// bucket returns the positions of the ids that start with a byte.
func (x *packIndex) bucket(first byte) (start, end uint32) {
	if first > 0 {
		start = x.fanout[first-1]
	}
	return start, x.fanout[first]
}

func (x *packIndex) id(position uint32) (ID, error) {
	id, err := readAt(x.file, int64(indexIDs)+int64(position)*int64(x.hashSize), x.hashSize)
	return ID(id), err
}

func (x *packIndex) word(table int64, position uint32) (uint32, error) {
	word, err := readAt(x.file, table+4*int64(position), 4)
	return binary.BigEndian.Uint32(word), err
}

// widen turns an entry of the table of offsets into an offset in the pack.
func (x *packIndex) widen(word uint32) (int64, error) {
	if word&largeOffset == 0 {
		return int64(word), nil
	}
	at := x.largeOffsets + 8*int64(word&^largeOffset)
	data, err := readAt(x.file, at, 8)
	offset := binary.BigEndian.Uint64(data)
	if err != nil || at >= x.trailer || offset > math.MaxInt64 {
		return 0, errMalformedIndex
	}
	return int64(offset), nil
}

// find returns an object's offset in the pack, or ErrMissing.
func (x *packIndex) find(id ID) (int64, error) {
	for low, high := x.bucket(id[0]); low < high; {
		middle := low + (high-low)/2
		switch other, err := x.id(middle); {
		case err != nil:
			return 0, err
		case other < id:
			low = middle + 1
		case other > id:
			high = middle
		default:
			word, err := x.word(x.offsets, middle)
			if err != nil {
				return 0, err
			}
			return x.widen(word)
		}
	}
	return 0, ErrMissing
}
