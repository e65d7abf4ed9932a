package gitstore

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1" //nolint:gosec // git's checksum
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	packutil "github.com/go-git/go-git/v6/plumbing/format/packfile/util"

	"github.com/agentvm/agentvm/runtime/share/gitstore/gittest"
)

var deflater = zlib.NewWriter(nil)

func deflate(text string) string {
	var out strings.Builder
	deflater.Reset(&out)
	must(deflater.Write([]byte(text)))
	must(0, deflater.Close())
	return out.String()
}

func blobID(text string) ID { return must(Hash(BlobType, SHA1Size, int64(len(text)), section(text))) }

// packed is an entry of a pack, and the id that the index gives it.
type packed struct {
	id    ID
	entry string
}

func entryHeader(kind byte, size int) string {
	return string(append([]byte{0x80 | kind<<4 | byte(size&15)}, packutil.EncodeLEB128(uint(size>>4))...))
}

func packedBlob(text string) packed {
	return packed{blobID(text), entryHeader(byte(BlobType), len(text)) + deflate(text)}
}

func rawDelta(id, base ID, delta string) packed {
	return packed{id, entryHeader(7, len(delta)) + string(base) + deflate(delta)}
}

func sizes(base, result int) string {
	return string(append(packutil.EncodeLEB128(uint(base)), packutil.EncodeLEB128(uint(result))...))
}

// packedDelta inserts all of a short text.
func packedDelta(base, text string) packed {
	return rawDelta(blobID(text), blobID(base), sizes(len(base), len(text))+string([]byte{byte(len(text))})+text)
}

func withSum(data []byte) []byte {
	sum := sha1.Sum(data) //nolint:gosec // as above
	return append(data[:len(data):len(data)], sum[:]...)
}

// buildPack makes a pack and its index. An entry without an id is left out of the index and the count.
func buildPack(entries ...packed) (pack, idx []byte) {
	pack, offsets, crcs := []byte("PACK\x00\x00\x00\x02...."), map[ID]uint32{}, map[ID]uint32{}
	for _, e := range entries {
		offsets[e.id], crcs[e.id] = uint32(len(pack)), crc32.ChecksumIEEE([]byte(e.entry))
		pack = append(pack, e.entry...)
	}
	delete(offsets, "")
	ids := slices.Sorted(maps.Keys(offsets))
	binary.BigEndian.PutUint32(pack[8:], uint32(len(ids)))
	pack, idx = withSum(pack), []byte(indexMagic)
	for first, count := 0, 0; first < 256; first++ {
		for count < len(ids) && int(ids[count][0]) == first {
			count++
		}
		idx = binary.BigEndian.AppendUint32(idx, uint32(count))
	}
	for _, id := range ids {
		idx = append(idx, id...)
	}
	for _, table := range []map[ID]uint32{crcs, offsets} {
		for _, id := range ids {
			idx = binary.BigEndian.AppendUint32(idx, table[id])
		}
	}
	return pack, withSum(append(idx, pack[len(pack)-SHA1Size:]...))
}

func writeFile(file string, data []byte) {
	must(0, os.MkdirAll(filepath.Dir(file), 0o755))
	must(0, os.WriteFile(file, data, 0o644))
}

func objectsWith(t *testing.T, pack, idx []byte) *Objects {
	dir := t.TempDir()
	writeFile(dir+"/objects/pack/a.pack", pack)
	writeFile(dir+"/objects/pack/a.idx", idx)
	objects := OpenObjects(disk{}, dir, SHA1Size)
	t.Cleanup(objects.Close)
	return objects
}

func soundEntries() []packed {
	return []packed{packedDelta("two", "three"), packedBlob("one"), packedDelta("one", "two"), packedBlob("")}
}

func TestAnIndexIsSoundOnlyAsGitWritesIt(t *testing.T) {
	git, dir := gittest.All(t)[0], t.TempDir()
	pack, idx := buildPack(soundEntries()...)
	writeFile(dir+"/a.pack", pack)
	git.Run(t, dir, "index-pack", "a.pack")
	if !bytes.Equal(must(os.ReadFile(dir+"/a.idx")), idx) {
		t.Fatal("git makes another index")
	}
	if err := VerifyPack(section(pack), section(idx), SHA1Size); err != nil {
		t.Fatal(err)
	}
	for i := range len(idx) - SHA1Size {
		for _, bit := range []byte{1, 0x80} {
			changed := bytes.Clone(idx[:len(idx)-SHA1Size])
			if changed[i] ^= bit; VerifyPack(section(pack), section(withSum(changed)), SHA1Size) == nil {
				t.Errorf("byte %d of the index can change", i)
			}
		}
	}
	for i := range pack {
		changed := bytes.Clone(pack)
		if changed[i]++; VerifyPack(section(changed), section(idx), SHA1Size) == nil {
			t.Errorf("byte %d of the pack can change", i)
		}
	}
	if VerifyPack(section(pack), section(idx), SHA256Size) == nil {
		t.Error("it is sound for both hashes")
	}
}

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestHostilePacksAreRefusedInLittleMemory(t *testing.T) {
	one, wanted := packedBlob("one"), blobID("wanted")
	chain := []packed{packedBlob("0")}
	for i := range maxChain + 1 {
		chain = append(chain, packedDelta(fmt.Sprint(i), fmt.Sprint(i+1)))
	}
	zeros := strings.Repeat("\x00", 1<<16)
	for name, entries := range map[string][]packed{
		"another object's id":   {{wanted, one.entry}},
		"another delta's id":    {one, {wanted, packedDelta("one", "two").entry}},
		"thin":                  {packedDelta("elsewhere", "wanted")},
		"its own base":          {packedDelta("wanted", "wanted")},
		"a cycle":               {packedDelta("wanted", "other"), packedDelta("other", "wanted")},
		"a base before it":      {{wanted, entryHeader(6, 4) + "\x7f" + deflate("\x01\x01\x01a")}},
		"a size that is large":  {{wanted, entryHeader(3, 60<<20) + deflate("wanted")}},
		"a size that is small":  {{wanted, entryHeader(3, 6) + deflate("wanted"+zeros)}},
		"an unknown type":       {{wanted, entryHeader(5, 6) + deflate("wanted")}},
		"a copy out of bounds":  {one, rawDelta(wanted, one.id, sizes(3, 6)+"\x91\x01\x06")},
		"a delta that is short": {one, rawDelta(wanted, one.id, sizes(3, 60<<20)+"\x01a")},
		"a delta bomb":          {packedBlob(zeros), rawDelta(wanted, blobID(zeros), sizes(1<<16, 1<<36)+strings.Repeat("\x80", 1<<20))},
		"a long chain":          append(chain, packedDelta(fmt.Sprint(maxChain+1), "wanted")),
	} {
		pack, idx := buildPack(entries...)
		objects := objectsWith(t, pack, idx)
		if used := allocatedBy(func() {
			if VerifyPack(section(pack), section(idx), SHA1Size) == nil {
				t.Errorf("%s: the pack is sound", name)
			}
			if data, err := objects.Blob(wanted, maxParsed); err == nil || errors.Is(err, ErrMissing) {
				t.Errorf("%s: the object is %.20q, %v", name, data, err)
			}
		}); used > 32<<20 && len(entries) < maxChain {
			t.Errorf("%s: it takes %d MiB", name, used>>20)
		}
	}
	for _, entries := range [][]packed{{{"", one.entry}, packedBlob("two")}, {one, {"", "junk"}}} {
		if pack, idx := buildPack(entries...); VerifyPack(section(pack), section(idx), SHA1Size) == nil {
			t.Error("a pack with bytes that its index does not name is sound")
		}
	}
}

func TestLargeBlobsAreVerifiedAsStreams(t *testing.T) {
	text := strings.Repeat("large ", 3<<20)
	entry, loose := packedBlob(text), deflate(fmt.Sprintf("blob %d\x00%s", len(text), text))
	pack, idx := buildPack(entry)
	objects := objectsWith(t, pack, idx)
	if used := allocatedBy(func() {
		must(0, VerifyPack(section(pack), section(idx), SHA1Size))
		must(0, VerifyLoose(section(loose), entry.id))
		if _, err := objects.Blob(entry.id, 1<<20); !errors.Is(err, ErrLimit) {
			t.Errorf("past its limit a blob gives %v", err)
		}
	}); used > 2<<20 {
		t.Errorf("it takes %d MiB", used>>20)
	}
}

func TestWorkIsBounded(t *testing.T) {
	pack, idx := buildPack(soundEntries()...)
	objects := objectsWith(t, pack, idx)
	objects.work = 100 * stepCost
	var err error
	for i := 0; i < 100 && err == nil; i++ {
		_, err = objects.Blob(blobID("three"), 10)
	}
	if !errors.Is(err, ErrLimit) {
		t.Errorf("it ends with %v", err)
	}
}

func TestALooseObjectIsSoundOnlyAsGitWritesIt(t *testing.T) {
	sound := deflate("blob 3\x00one")
	must(0, VerifyLoose(section(sound), blobID("one")))
	for name, file := range map[string]string{
		"other contents":  deflate("blob 3\x00two"),
		"another type":    deflate("tree 3\x00one"),
		"a padded size":   deflate("blob 03\x00one"),
		"a signed size":   deflate("blob +3\x00one"),
		"the largest one": deflate("blob 9223372036854775807\x00one"),
		"more inside":     deflate("blob 3\x00one more"),
		"more after":      sound + "\x00",
		"no checksum":     sound[:len(sound)-1],
		"a dictionary":    "\x78\x20\x00\x00\x00\x01" + sound[2:],
		"a small window":  "\x08\x1d" + sound[2:],
		"nothing":         "",
	} {
		if VerifyLoose(section(file), blobID("one")) == nil {
			t.Errorf("one with %s is sound", name)
		}
	}
}

func FuzzLooseObject(f *testing.F) {
	f.Add([]byte(deflate("blob 3\x00one")))
	f.Add([]byte("\x78\x01\x01\x0a\x00\xf5\xffblob 3\x00one\x11\xbd\x03\x35"))
	f.Fuzz(func(t *testing.T, file []byte) {
		work := budget(1 << 20)
		read, err := readLoose(section(file), 1<<16, &work)
		if VerifyLoose(section(file), blobID("one")) == nil && (err != nil || string(read.data) != "one") {
			t.Errorf("a sound object reads %q, %v", read.data, err)
		}
	})
}

// The checksums are made right, so that the fuzzer gets past them.
func FuzzPackEntries(f *testing.F) {
	sound := soundEntries()
	f.Add(sound[0].entry, sound[1].entry, sound[2].entry)
	f.Add(sound[0].entry, sound[1].entry, entryHeader(6, 6)+string([]byte{byte(len(sound[1].entry))})+deflate("\x03\x03\x03two"))
	f.Fuzz(func(t *testing.T, a, b, c string) {
		packFile, idx := buildPack(packed{sound[0].id, a}, packed{sound[1].id, b}, packed{sound[2].id, c})
		work := budget(1 << 20)
		p := &pack{section(packFile), must(openIndex(section(idx), SHA1Size)), newObjectCache(), &work}
		read, err := p.read(packHeaderSize, 1<<16)
		if VerifyPack(section(packFile), section(idx), SHA1Size) == nil && (err != nil || string(read.data) != "three") {
			t.Errorf("a sound pack reads %q, %v", read.data, err)
		}
	})
}

func FuzzPackIndex(f *testing.F) {
	pack, idx := buildPack(soundEntries()...)
	f.Add(uint16(indexIDs), idx[indexIDs:indexIDs+8], uint8(0))
	f.Fuzz(func(t *testing.T, at uint16, patch []byte, extra uint8) {
		changed := append(bytes.Clone(idx[:len(idx)-2*SHA1Size]), make([]byte, extra)...)
		copy(changed[int(at)%len(changed):], patch)
		changed = withSum(append(changed, pack[len(pack)-SHA1Size:]...))
		if VerifyPack(section(pack), section(changed), SHA1Size) != nil {
			return
		}
		for _, e := range soundEntries() {
			if must(must(openIndex(section(changed), SHA1Size)).find(e.id)) != must(must(openIndex(section(idx), SHA1Size)).find(e.id)) {
				t.Errorf("a sound index has another place for %s", e.id)
			}
		}
	})
}
