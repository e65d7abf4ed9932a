package gitstore

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/go-git/go-git/v6/plumbing"
	"github.com/go-git/go-git/v6/plumbing/format/packfile"
	packutil "github.com/go-git/go-git/v6/plumbing/format/packfile/util"
	gitbinary "github.com/go-git/go-git/v6/utils/binary"
	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const packHeaderSize = 12

var errMalformedPack = errors.New("a pack is malformed")

// pack reads the objects of a pack by their offsets.
type pack struct {
	file  *io.SectionReader
	index *packIndex
	cache *objectCache
	work  *budget
}

// packEntry is what comes before an entry's compressed data. A delta has a base's offset, and no type.
type packEntry struct {
	kind       Type
	size, base int64
}

func (p *pack) readEntry(z *inflater) (packEntry, error) {
	offset := z.offset()
	first, err := z.ReadByte()
	if err != nil {
		return packEntry{}, err
	}
	size, err := packutil.VariableLengthSize(first, z)
	if err != nil || size >= math.MaxInt64 {
		return packEntry{}, errMalformedPack
	}
	entry := packEntry{size: int64(size)}
	switch kind := packutil.ObjectType(first); kind {
	case plumbing.CommitObject, plumbing.TreeObject, plumbing.BlobObject, plumbing.TagObject:
		entry.kind = Type(kind)
		return entry, z.begin()
	case plumbing.OFSDeltaObject:
		distance, err := gitbinary.ReadVariableWidthInt(z)
		if err != nil || distance <= 0 {
			return entry, errMalformedPack
		}
		entry.base = offset - distance
	case plumbing.REFDeltaObject:
		id := make([]byte, p.index.hashSize)
		if _, err := io.ReadFull(z, id); err != nil {
			return entry, err
		}
		if entry.base, err = p.index.find(ID(id)); err != nil {
			return entry, fmt.Errorf("a pack lacks the base %s of a delta", ID(id))
		}
	default:
		return entry, errMalformedPack
	}
	if entry.base < packHeaderSize {
		return entry, errMalformedPack
	}
	return entry, z.begin()
}

// read returns the object at an offset. Its data is shared with the cache.
func (p *pack) read(offset, limit int64) (object, error) {
	var deltas []int64
	result, found := p.cache.get(p, offset)
	for !found {
		if len(deltas) > maxChain {
			return object{}, tooMany("deltas in a chain", maxChain)
		}
		// A cycle comes back to an entry that is half as deep, at some depth.
		if len(deltas) > 0 && offset == deltas[len(deltas)/2] {
			return object{}, errMalformedPack
		}
		z := newInflater(p.file, offset, p.work)
		entry, err := p.readEntry(z)
		if found = entry.base == 0; found && err == nil {
			result.kind = entry.kind
			result.data, err = z.readRest(entry.size, limitAt(len(deltas), limit))
		}
		z.release()
		switch {
		case err != nil:
			return object{}, err
		case found:
			p.cache.add(p, offset, result)
		default:
			deltas, offset = append(deltas, offset), entry.base
			result, found = p.cache.get(p, offset)
		}
	}
	for depth, offset := range slices.Backward(deltas) {
		var err error
		if result.data, err = p.applyDelta(result.data, offset, limitAt(depth, limit)); err != nil {
			return object{}, err
		}
		p.cache.add(p, offset, result)
	}
	if int64(len(result.data)) > limit {
		return object{}, tooLarge("an object", limit)
	}
	return result, nil
}

// limitAt returns the limit for an object in a chain of deltas. A base can be larger than the object that is wanted.
func limitAt(depth int, limit int64) int64 {
	if depth > 0 {
		return maxDelta
	}
	return limit
}

func (p *pack) applyDelta(base []byte, offset, limit int64) ([]byte, error) {
	z := newInflater(p.file, offset, p.work)
	defer z.release()
	entry, err := p.readEntry(z)
	if err != nil {
		return nil, err
	}
	delta, err := z.readRest(entry.size, maxDelta)
	if err != nil {
		return nil, err
	}
	const shortestDelta = 4 // that git applies
	_, rest, baseErr := packutil.DecodeLEB128(delta)
	size, _, err := packutil.DecodeLEB128(rest)
	if baseErr != nil || err != nil || len(delta) < shortestDelta {
		return nil, errMalformedPack
	}
	if limit = min(limit, maxDelta); uint64(size) > uint64(limit) {
		return nil, tooLarge("an object", limit)
	}
	if err := p.work.spend(int64(size)); err != nil {
		return nil, err
	}
	return packfile.PatchDelta(base, delta)
}

// objectCache keeps the objects that were used last, up to maxCached bytes, and always the very last.
type objectCache struct {
	objects *simplelru.LRU[cacheKey, object]
	size    int
}

type cacheKey struct {
	pack   *pack
	offset int64
}

func newObjectCache() *objectCache {
	c := &objectCache{}
	// That fails only for a size that is not positive.
	c.objects, _ = simplelru.NewLRU(maxCached/4096, func(_ cacheKey, o object) { c.size -= cap(o.data) })
	return c
}

func (c *objectCache) get(p *pack, offset int64) (object, bool) {
	return c.objects.Get(cacheKey{p, offset})
}

func (c *objectCache) add(p *pack, offset int64, o object) {
	c.objects.Add(cacheKey{p, offset}, o)
	for c.size += cap(o.data); c.size > maxCached && c.objects.Len() > 1; {
		c.objects.RemoveOldest()
	}
}
