package writeback

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
)

// This file reads the entries of a git index.

// statBytes is the length of the file's attributes, with which an entry starts.
const statBytes = 40

// openIndex returns nil for a file that is no index.
func openIndex(file *io.SectionReader, hashSize int) *indexReader {
	in := bufio.NewReaderSize(io.NewSectionReader(file, 0, file.Size()), 64<<10)
	var head struct {
		Magic          [4]byte
		Version, Count uint32
	}
	if binary.Read(in, binary.BigEndian, &head) != nil || string(head.Magic[:]) != "DIRC" || head.Version < 2 || head.Version > 4 {
		return nil
	}
	return &indexReader{in: in, left: head.Count, fixed: make([]byte, statBytes+hashSize+2), compressed: head.Version == 4}
}

type indexReader struct {
	in *bufio.Reader
	// left is the number of entries that the caller has yet to read.
	left uint32
	// fixed is an entry up to its flags, and name its path.
	fixed, name []byte
	extended    [2]byte
	// compressed names start with a part of the one before.
	compressed bool
}

// next reports whether there was an entry, and one that can be read in only one way.
func (r *indexReader) next() bool {
	if _, err := io.ReadFull(r.in, r.fixed); err != nil {
		return false
	}
	flags, size := int(binary.BigEndian.Uint16(r.fixed[len(r.fixed)-2:])), len(r.fixed)
	if r.extended = [2]byte{}; flags&extendedFlag != 0 {
		_, _ = io.ReadFull(r.in, r.extended[:]) // the name's read fails too
		size += 2
	}
	kept := 0
	if r.compressed {
		if kept = len(r.name) - r.varint(); kept < 0 {
			return false
		}
	}
	rest, err := r.in.ReadSlice(0)
	if err != nil {
		return false
	}
	if r.name = append(r.name[:kept], rest[:len(rest)-1]...); !r.compressed {
		_, err = r.in.Discard((size+len(r.name)+8)&^7 - size - len(rest))
	}
	return err == nil && len(r.name) < 64<<10 && flags&nameLengthMask == min(len(r.name), nameLengthMask)
}

// varint reads git's own kind, and returns more than any name has for what is none.
func (r *indexReader) varint() int {
	for n := 0; n < 1<<20; n = (n + 1) << 7 {
		c, err := r.in.ReadByte()
		if n += int(c & 0x7f); err == nil && c < 0x80 {
			return n
		}
	}
	return 1 << 30
}

// isOrdinaryPath reports whether git itself would add a path. It checks paths as they enter an index, and not when
// it writes their files, so one such as .git/hooks/post-checkout would be written by the next `git checkout .`.
func isOrdinaryPath(name []byte) bool {
	// A directory of a sparse index ends in a slash.
	for part := range bytes.SplitSeq(bytes.TrimSuffix(name, []byte("/")), []byte("/")) {
		if len(part) == 0 || string(part) == "." || string(part) == ".." || bytes.EqualFold(part, []byte(".git")) {
			return false
		}
	}
	return true
}
