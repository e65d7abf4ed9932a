package template

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// A template's file holds the pages that are not zero, part by part. Then come the
// index, which is JSON, and its length and checksum, of four bytes each.
//
// The version is part of every key, so a release never meets another's format.
const (
	formatVersion = 1
	trailerBytes  = 8
	maxIndexBytes = 16 << 20

	pageBytes = 4096
	// chunkBytes stays in the processor's cache between summing and copying.
	chunkBytes = 256 << 10
)

// ErrDamaged is the error of a template that is not as it was saved.
var ErrDamaged = errors.New("the template is damaged")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// entry is the index's record of a part.
type entry struct {
	// ID is random.
	ID, Label string
	Size      int64
	Common    bool
	// At is where its pages start in the template's file.
	At      int64
	Extents []extent
	Sum     uint32
}

// extent is a run of pages in a part.
type extent struct{ Start, End int64 }

func write(to io.Writer, parts []Part) error {
	out := bufio.NewWriterSize(to, chunkBytes)
	var (
		entries []entry
		at      int64
	)
	for _, p := range parts {
		info, err := p.File.Stat()
		if err != nil {
			return err
		}
		e := entry{ID: rand.Text(), Label: p.File.Name(), Size: info.Size(), Common: p.Common, At: at}
		if err := eachPage(p.File, func(start int64, page []byte) {
			if n := len(e.Extents); n == 0 || e.Extents[n-1].End != start {
				e.Extents = append(e.Extents, extent{start, start})
			}
			e.Extents[len(e.Extents)-1].End += int64(len(page))
			e.Sum, at = crc32.Update(e.Sum, castagnoli, page), at+int64(len(page))
			_, _ = out.Write(page) // Flush has the error
		}); err != nil {
			return err
		}
		entries = append(entries, e)
	}
	index, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	trailer := binary.LittleEndian.AppendUint32(nil, uint32(len(index)))
	_, _ = out.Write(append(index, binary.LittleEndian.AppendUint32(trailer, crc32.Checksum(index, castagnoli))...))
	return out.Flush()
}

// eachPage visits the pages of a file that are not zero.
func eachPage(f *os.File, visit func(start int64, page []byte)) error {
	chunk, zeros := make([]byte, chunkBytes), make([]byte, pageBytes)
	for at := int64(0); ; {
		start, err := f.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err != nil {
			return err
		}
		n, err := f.ReadAt(chunk, start)
		if n == 0 {
			return err
		}
		for i := 0; i < n; i += pageBytes {
			if page := chunk[i:min(i+pageBytes, n)]; !bytes.Equal(page, zeros[:len(page)]) {
				visit(start+int64(i), page)
			}
		}
		at = start + int64(n)
	}
}

func readIndex(f *os.File) (entries []entry, err error) {
	end, err := f.Seek(-trailerBytes, io.SeekEnd)
	if err != nil {
		return nil, damaged(f, "it is cut short")
	}
	var trailer struct{ Length, Sum uint32 }
	if err := binary.Read(f, binary.LittleEndian, &trailer); err != nil || int64(trailer.Length) > min(end, maxIndexBytes) {
		return nil, damaged(f, "it has no index")
	}
	index := make([]byte, trailer.Length)
	if _, err := f.ReadAt(index, end-int64(len(index))); err != nil || crc32.Checksum(index, castagnoli) != trailer.Sum || json.Unmarshal(index, &entries) != nil {
		return nil, damaged(f, "its index has changed")
	}
	return entries, nil
}

// copyOut writes a part's pages to their places.
func (e entry) copyOut(to, from *os.File) error {
	chunk, at, sum := make([]byte, chunkBytes), e.At, uint32(0)
	for _, x := range e.Extents {
		for start := x.Start; start < x.End; {
			data := chunk[:min(chunkBytes, x.End-start)]
			if _, err := from.ReadAt(data, at); err != nil {
				return damaged(from, err.Error())
			}
			if _, err := to.WriteAt(data, start); err != nil {
				return err
			}
			sum, at, start = crc32.Update(sum, castagnoli, data), at+int64(len(data)), start+int64(len(data))
		}
	}
	if sum != e.Sum {
		return damaged(from, "its "+e.Label+" has changed")
	}
	return nil
}

func damaged(f *os.File, how string) error {
	return fmt.Errorf("%w: %s: %s", ErrDamaged, f.Name(), how)
}
