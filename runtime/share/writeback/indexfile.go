package writeback

import (
	"bytes"
	"cmp"
	"crypto/sha1" //nolint:gosec // git's checksum
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"slices"
)

// This file reads a git index together with its shared index, and writes one. See gitformat-index(5).

const (
	// maxExtension is room for the bitmaps of a split index with 30 million entries.
	maxExtension = 8 << 20
	// maxRewritten bounds an index that is built in memory.
	maxRewritten = 128 << 20

	sharedPrefix = "sharedindex."

	// An entry's flags have the extended ones in their upper half.
	nameLengthMask, stageMask, extendedFlag, assumeUnchanged, skipWorktree = 0xfff, 0x3000, 0x4000, 0x8000, 0x4000 << 16
)

var errBadIndex = errors.New("the index is damaged or too large")

// indexEntry is valid until the next is read.
type indexEntry struct {
	// head is the file's attributes and its object id.
	head, name []byte
	flags      uint32
}

func (r *indexReader) entry() indexEntry {
	flagsAt := len(r.fixed) - 2
	return indexEntry{r.fixed[:flagsAt], r.name, uint32(binary.BigEndian.Uint16(r.extended[:]))<<16 | uint32(binary.BigEndian.Uint16(r.fixed[flagsAt:]))}
}

func (e indexEntry) id() string { return string(e.head[statBytes:]) }

// indexFile is an index whose entries are well formed.
type indexFile struct {
	file     *io.SectionReader
	hashSize int
	// count is that of its own entries.
	count uint32
	// These are extensions: that of a split index, the ids of the directories' trees, and the conflicts that have been resolved.
	link, cacheTree, resolved []byte
	isSparse                  bool
	// hasOffsets is set if git could read the entries from places that the file chooses, and hasUnknown if it has an extension that is not checked.
	hasOffsets, hasUnknown bool
	// isUnsorted is set by load.
	isUnsorted bool
}

func parseIndex(file *io.SectionReader, hashSize int) (*indexFile, error) {
	r := openIndex(file, hashSize)
	if r == nil {
		return nil, errBadIndex
	}
	for range r.left {
		if !r.next() {
			return nil, errBadIndex
		}
	}
	// Git looks for this extension at a fixed distance from the end, whatever comes before it.
	end := make([]byte, 4)
	_, _ = file.ReadAt(end, file.Size()-int64(12+2*hashSize)) // a short file has none
	x := &indexFile{file: file, hashSize: hashSize, count: r.left, hasOffsets: string(end) == "EOIE"}
	for {
		// The checksum comes last.
		next, err := r.in.Peek(8 + hashSize)
		if errors.Is(err, io.EOF) {
			return x, nil
		} else if err != nil {
			return nil, err
		}
		name, size := string(next[:4]), 8+int64(binary.BigEndian.Uint32(next[4:]))
		extension := map[string]*[]byte{"link": &x.link, "TREE": &x.cacheTree, "REUC": &x.resolved}[name]
		if isRead := extension != nil && *extension == nil && size <= maxExtension; !isRead && name == "link" {
			return nil, errBadIndex
		} else if !isRead {
			x.isSparse, x.hasUnknown = x.isSparse || name == "sdir", x.hasUnknown || name != "sdir"
			_, _ = r.in.Discard(int(size)) // the next read fails too
			continue
		}
		data := make([]byte, size)
		if _, err := io.ReadFull(r.in, data); err != nil || name == "link" && len(data) < 8+hashSize {
			return nil, errBadIndex
		}
		*extension = data[8:]
	}
}

// each visits the entries. Those of a split index are not in order.
func (x *indexFile) each(files Opener, gitDir string, visit func(indexEntry)) error {
	own := openIndex(x.file, x.hashSize)
	if own == nil {
		return errBadIndex
	}
	if x.link != nil && !bytes.Equal(x.link[:x.hashSize], make([]byte, x.hashSize)) {
		if err := x.eachShared(files, gitDir, own, visit); err != nil {
			return err
		}
	}
	for range own.left {
		if !own.next() {
			return errBadIndex
		}
		visit(own.entry())
	}
	return nil
}

// eachShared visits what is left of the shared index. The first of the index's own entries replace some, and have no names.
func (x *indexFile) eachShared(files Opener, gitDir string, own *indexReader, visit func(indexEntry)) error {
	file, err := files.Open(gitDir + "/" + sharedPrefix + hex.EncodeToString(x.link[:x.hashSize]))
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	shared := openIndex(io.NewSectionReader(file, 0, info.Size()), x.hashSize)
	if shared == nil {
		return errBadIndex
	}
	deleted, rest := readBitmap(x.link[x.hashSize:])
	replaced, _ := readBitmap(rest)
	for range shared.left {
		if !shared.next() {
			return errBadIndex
		}
		entry := shared.entry()
		if replaced.next() {
			if own.left == 0 || !own.next() {
				return errBadIndex
			}
			own.left--
			entry = own.entry()
			entry.name = shared.name
		}
		if !deleted.next() {
			visit(entry)
		}
	}
	return nil
}

// bitmap reads the bits of an EWAH bitmap in order. Each marker word gives a run of equal words, and the number of literal ones after it.
type bitmap struct {
	words                 []byte
	run, literals         uint64
	runWord, word, unread uint64
}

func readBitmap(data []byte) (b *bitmap, rest []byte) {
	if len(data) < 12 {
		return &bitmap{}, nil
	}
	end := int(min(8+8*int64(binary.BigEndian.Uint32(data[4:])), int64(len(data)-4)))
	return &bitmap{words: data[8:end]}, data[end+4:]
}

func (b *bitmap) next() bool {
	for b.unread == 0 {
		if b.run > 0 {
			b.word, b.unread, b.run = b.runWord, 64, b.run-1
			break
		}
		if len(b.words) < 8 {
			return false
		}
		word := binary.BigEndian.Uint64(b.words)
		if b.words = b.words[8:]; b.literals > 0 {
			b.word, b.unread, b.literals = word, 64, b.literals-1
		} else {
			b.runWord, b.run, b.literals = -(word & 1), word>>1&(1<<32-1), word>>33
		}
	}
	isSet := b.word&1 != 0
	b.word, b.unread = b.word>>1, b.unread-1
	return isSet
}

func newChecksum(hashSize int) hash.Hash {
	if hashSize == sha256.Size {
		return sha256.New()
	}
	return sha1.New() //nolint:gosec // as above
}

// encode returns an index of version 3 with other entries. It is not split, and has none of the caches, which git makes again.
func (x *indexFile) encode(entries []indexEntry) []byte {
	slices.SortStableFunc(entries, func(a, b indexEntry) int {
		return cmp.Or(bytes.Compare(a.name, b.name), cmp.Compare(a.flags&stageMask, b.flags&stageMask))
	})
	data := binary.BigEndian.AppendUint32([]byte("DIRC\x00\x00\x00\x03"), uint32(len(entries)))
	for _, e := range entries {
		start, flags := len(data), uint16(e.flags)&^(extendedFlag|nameLengthMask)|uint16(min(len(e.name), nameLengthMask))
		if data = append(data, e.head...); e.flags>>16 == 0 {
			data = binary.BigEndian.AppendUint16(data, flags)
		} else {
			data = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(data, flags|extendedFlag), uint16(e.flags>>16))
		}
		data = append(data, e.name...)
		data = append(data, make([]byte, 8-(len(data)-start)%8)...)
	}
	if x.isSparse {
		data = append(data, "sdir\x00\x00\x00\x00"...)
	}
	sum := newChecksum(x.hashSize)
	sum.Write(data)
	return sum.Sum(data)
}

// isNamedByContents reports whether a shared index has the checksum that its name says. Git does not check that.
func isNamedByContents(file *io.SectionReader, name string, hashSize int) bool {
	sum := newChecksum(hashSize)
	_, err := io.Copy(sum, io.NewSectionReader(file, 0, max(file.Size()-int64(hashSize), 0)))
	return err == nil && name == sharedPrefix+hex.EncodeToString(sum.Sum(nil))
}
