package fscheck

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

var records = flag.Int("records", 3, "how many records to write and sync")

const recordBytes = 1000

// TestSyncedWrites writes each record to a file of its own, to a log and to a mapping,
// and prints a line once all three are synced. Whoever kills it can then look for them.
func TestSyncedWrites(t *testing.T) {
	t.Chdir(cmp.Or(*top, newDir(t)))
	create := func(name string, flags int) *os.File {
		f, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|flags, 0o644)
		must(t, err)
		return f
	}
	appended, mapped := create("appended", os.O_APPEND), create("mapped", 0)
	defer appended.Close()
	defer mapped.Close()
	size := *records * recordBytes
	must(t, mapped.Truncate(int64(size)))
	memory, err := unix.Mmap(int(mapped.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	for i := range *records {
		record, own := fmt.Sprintf("%*d\n", recordBytes-1, i), create("draft", 0)
		_, ownErr := own.WriteString(record)
		_, appendErr := appended.WriteString(record)
		copy(memory[i*recordBytes:], record)
		must(t, errors.Join(ownErr, appendErr))
		must(t, errors.Join(own.Sync(), own.Close()))
		must(t, os.Rename("draft", fmt.Sprint(i)))
		must(t, appended.Sync())
		must(t, mapped.Sync())
		fmt.Println("synced")
	}
	must(t, unix.Munmap(memory))
}
