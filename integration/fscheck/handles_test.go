package fscheck

import (
	"cmp"
	"os"
	"testing"
)

// Each of many handles on -dir has begun to list it.
func TestManyDirectoryHandles(t *testing.T) {
	dir := cmp.Or(*top, ".")
	for range 200 {
		f, err := os.Open(dir)
		must(t, err)
		t.Cleanup(func() { f.Close() })
		_, err = f.ReadDir(1)
		must(t, err)
	}
}
