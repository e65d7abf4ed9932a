package fscheck

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// Two mappings, read and write all see one file, also after it is opened again.
func TestSharedMapping(t *testing.T) {
	const size = 1 << 16
	path := newDir(t) + "/mapped"
	must(t, os.WriteFile(path, make([]byte, size), 0o644))
	open := func() (*os.File, []byte) {
		f, err := os.OpenFile(path, os.O_RDWR, 0)
		must(t, err)
		memory, err := unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		must(t, err)
		return f, memory
	}
	file, first := open()
	defer file.Close()
	for round := range 200 {
		at, value := round*317, byte(round+1)
		first[at] = value
		other, second := open()
		second[at+1] = value
		_, err := other.WriteAt([]byte{value}, int64(at+2))
		must(t, err)
		read, want := make([]byte, 3), string([]byte{value, value, value})
		_, err = file.ReadAt(read, int64(at))
		must(t, err)
		if string(first[at:at+3]) != want || string(second[at:at+3]) != want || string(read) != want {
			t.Fatalf("round %d: the mappings hold %v and %v, and a read gives %v", round, first[at:at+3], second[at:at+3], read)
		}
		must(t, unix.Munmap(second))
		must(t, other.Close())
	}
	must(t, unix.Munmap(first))
}

// A mapping that was made for reading sees what is written through a later one. The file is
// "existing" in -dir, so that the caller can give it other names, and its first byte becomes "X".
func TestMappingOfAnExistingFile(t *testing.T) {
	path := *top + "/existing"
	if _, err := os.Stat(path); *top == "" || err != nil {
		path = newDir(t) + "/existing"
		must(t, os.WriteFile(path, []byte("contents"), 0o644))
	}
	open := func(flags, protection int) []byte {
		f, err := os.OpenFile(path, flags, 0)
		must(t, err)
		defer f.Close()
		memory, err := unix.Mmap(int(f.Fd()), 0, 1, protection, unix.MAP_SHARED)
		must(t, err)
		return memory
	}
	reader := open(os.O_RDONLY, unix.PROT_READ)
	before := reader[0]
	writer := open(os.O_RDWR, unix.PROT_READ|unix.PROT_WRITE)
	writer[0] = 'X'
	must(t, unix.Msync(writer, unix.MS_SYNC))
	if before == 'X' || reader[0] != 'X' {
		t.Errorf("the first mapping held %q, and holds %q", before, reader[0])
	}
}
