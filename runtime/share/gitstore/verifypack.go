package gitstore

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha1" //nolint:gosec // git's checksum of a file, which names nothing
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"
	"sync"
)

var errWrongIndex = errors.New("an index does not match its pack")

// verifying lets one pack be verified at a time, so that a guest cannot multiply the memory that it takes.
var verifying sync.Mutex

// VerifyPack checks that idx is the true index of a pack, and that the pack needs no object from elsewhere.
// Every byte of both files is accounted for, and every object is hashed.
func VerifyPack(packFile, idx *io.SectionReader, hashSize int) error {
	if err := checkHashSize(hashSize); err != nil {
		return err
	}
	index, err := openIndex(idx, hashSize)
	if err != nil {
		return err
	} else if index.count() > maxPackObjects {
		return tooMany("objects in a pack", maxPackObjects)
	}
	verifying.Lock()
	defer verifying.Unlock()
	work := budget(verifyingWork + verifyingRatio*min(packFile.Size(), 1<<50))
	v := verifier{pack: &pack{packFile, index, newObjectCache(), &work}}
	for _, step := range []func() error{v.checkFrames, v.checkIDs, v.readOffsets, v.checkEntries, v.checkDeltas} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

type verifier struct {
	*pack
	// entries are in the order of the pack.
	entries []indexedEntry
}

// indexedEntry is what the index claims of an entry, and its place in the trees of deltas.
type indexedEntry struct {
	offset   int64
	position uint32
	// firstDelta is an entry that has this one as its base, and nextDelta another with the same base as this one.
	// Both count from 1, so that 0 is none.
	firstDelta, nextDelta uint32
	isDelta               bool
}

// checksumOf returns the checksum at a file's end, if it is right.
func checksumOf(file *io.SectionReader, hashSize int) ([]byte, error) {
	sum := sha256.New()
	if hashSize == SHA1Size {
		sum = sha1.New() //nolint:gosec // as above
	}
	end := file.Size() - int64(hashSize)
	stated, err := readAt(file, end, hashSize)
	if err != nil {
		return nil, err
	}
	if _, err := io.Copy(sum, io.NewSectionReader(file, 0, end)); err != nil {
		return nil, err
	}
	if !bytes.Equal(sum.Sum(nil), stated) {
		return nil, errors.New("a pack or its index has a wrong checksum")
	}
	return stated, nil
}

// checkFrames checks the pack's header, and the checksums of both files.
func (v *verifier) checkFrames() error {
	hashSize := v.index.hashSize
	header, err := readAt(v.file, 0, packHeaderSize)
	if err != nil || string(header[:8]) != "PACK\x00\x00\x00\x02" || v.file.Size() < int64(packHeaderSize+hashSize) {
		return errMalformedPack
	}
	if _, err := checksumOf(v.index.file, hashSize); err != nil {
		return err
	}
	sum, err := checksumOf(v.file, hashSize)
	if err != nil {
		return err
	}
	claimed, err := readAt(v.index.file, v.index.trailer, hashSize)
	if err != nil || !bytes.Equal(claimed, sum) || binary.BigEndian.Uint32(header[8:]) != v.index.count() {
		return errWrongIndex
	}
	return nil
}

// checkIDs checks that a search finds each id, in one place.
func (v *verifier) checkIDs() error {
	ids := bufio.NewReader(io.NewSectionReader(v.index.file, int64(indexIDs), v.index.crcs))
	id, previous := make([]byte, v.index.hashSize), make([]byte, v.index.hashSize)
	for position := range v.index.count() {
		if _, err := io.ReadFull(ids, id); err != nil {
			return err
		}
		if start, end := v.index.bucket(id[0]); position < start || position >= end || bytes.Compare(previous, id) >= 0 {
			return errMalformedIndex
		}
		id, previous = previous, id
	}
	return nil
}

func (v *verifier) readOffsets() error {
	words := bufio.NewReader(io.NewSectionReader(v.index.file, v.index.offsets, v.index.largeOffsets))
	v.entries = make([]indexedEntry, v.index.count())
	unused := (v.index.trailer - v.index.largeOffsets) / 8
	var word [4]byte
	for position := range v.index.count() {
		if _, err := io.ReadFull(words, word[:]); err != nil {
			return err
		}
		stated := binary.BigEndian.Uint32(word[:])
		offset, err := v.index.widen(stated)
		if err != nil {
			return err
		} else if stated&largeOffset != 0 {
			unused--
		}
		v.entries[position] = indexedEntry{offset: offset, position: position}
	}
	if unused != 0 {
		return errMalformedIndex
	}
	slices.SortFunc(v.entries, func(a, b indexedEntry) int { return cmp.Compare(a.offset, b.offset) })
	return nil
}

// checkEntries reads the pack from start to end. It hashes the whole objects, and links each delta to its base.
func (v *verifier) checkEntries() error {
	z := newInflater(v.file, packHeaderSize, v.work)
	defer z.release()
	for i := range v.entries {
		if v.entries[i].offset != z.offset() {
			return errWrongIndex
		}
		entry, err := v.readEntry(z)
		if err != nil {
			return err
		}
		if entry.base == 0 {
			err = v.checkWhole(z, entry, v.entries[i].position)
		} else {
			err = v.linkDelta(z, entry, i)
		}
		if err != nil {
			return err
		}
		if err := v.checkCRC(v.entries[i], z.offset(), z.scratch); err != nil {
			return err
		}
	}
	if z.offset() != v.file.Size()-int64(v.index.hashSize) {
		return errMalformedPack
	}
	return nil
}

func (v *verifier) checkWhole(z *inflater, entry packEntry, position uint32) error {
	id, err := v.index.id(position)
	if err != nil {
		return err
	}
	sum := objectHash(entry.kind, len(id), entry.size)
	if err := z.copyRest(sum, entry.size); err != nil {
		return err
	}
	return checkSum(sum, id)
}

func (v *verifier) linkDelta(z *inflater, entry packEntry, i int) error {
	base, found := slices.BinarySearchFunc(v.entries, entry.base, func(e indexedEntry, offset int64) int { return cmp.Compare(e.offset, offset) })
	if !found {
		return errMalformedPack
	}
	v.entries[i].isDelta = true
	v.entries[i].nextDelta, v.entries[base].firstDelta = v.entries[base].firstDelta, uint32(i+1)
	return z.copyRest(io.Discard, entry.size)
}

func (v *verifier) checkCRC(e indexedEntry, end int64, scratch []byte) error {
	crc := crc32.NewIEEE()
	if _, err := io.CopyBuffer(crc, io.NewSectionReader(v.file, e.offset, end-e.offset), scratch); err != nil {
		return err
	}
	if claimed, err := v.index.word(v.index.crcs, e.position); err != nil || claimed != crc.Sum32() {
		return errWrongIndex
	}
	return nil
}

// checkDeltas hashes the result of each delta, depth first, so that its base is in the cache.
func (v *verifier) checkDeltas() error {
	reached := 0
	for _, e := range v.entries {
		if e.isDelta {
			continue
		}
		count, err := v.checkDeltasOf(e, 1)
		if err != nil {
			return err
		}
		reached += 1 + count
	}
	if reached != len(v.entries) {
		return errors.New("a pack has a cycle of deltas")
	}
	return nil
}

func (v *verifier) checkDeltasOf(base indexedEntry, depth int) (count int, err error) {
	for next := base.firstDelta; next != 0; next = v.entries[next-1].nextDelta {
		if depth > maxChain {
			return 0, tooMany("deltas in a chain", maxChain)
		}
		if err := v.checkDelta(v.entries[next-1]); err != nil {
			return 0, err
		}
		below, err := v.checkDeltasOf(v.entries[next-1], depth+1)
		if err != nil {
			return 0, err
		}
		count += 1 + below
	}
	return count, nil
}

func (v *verifier) checkDelta(e indexedEntry) error {
	id, err := v.index.id(e.position)
	if err != nil {
		return err
	}
	result, err := v.read(e.offset, maxDelta)
	if err != nil {
		return err
	}
	return result.check(id)
}
