package fscheck

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	workers = 4
	rounds  = 100
)

// sealed returns contents that name their owner, and end in their checksum.
func sealed(owner string, r *rand.Rand) []byte {
	data := append([]byte(owner+"\n"), bytes.Repeat([]byte{byte(r.Uint32())}, r.IntN(20000))...)
	sum := sha256.Sum256(data)
	return append(data, sum[:]...)
}

func checkSeal(dir *os.Root, name, owner string) error {
	f, err := dir.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	data, err := io.ReadAll(f)
	end := max(len(data)-sha256.Size, 0)
	if sum := sha256.Sum256(data[:end]); err != nil || !bytes.Equal(sum[:], data[end:]) || !bytes.HasPrefix(data, []byte(owner+"\n")) {
		return errors.Join(err, fmt.Errorf("%s of %s has %d bytes that start %.10q, and are not its own or not whole", name, owner, len(data), data))
	}
	return nil
}

// Workers replace and read files in directories that keep changing places. A server
// that works by path gives one's file to another, or finds none.
func TestParallelRenames(t *testing.T) {
	top := newDir(t)
	place := func(i int) string { return fmt.Sprintf("%s/%d", top, i%workers) }
	var dirs [workers]*os.Root
	for i := range dirs {
		must(t, os.Mkdir(place(i), 0o755))
		dir, err := os.OpenRoot(place(i))
		must(t, err)
		defer dir.Close()
		must(t, dir.WriteFile("file", sealed(fmt.Sprint(i), rand.New(rand.NewPCG(0, 0))), 0o644))
		dirs[i] = dir
	}
	var running sync.WaitGroup
	for i, dir := range dirs {
		running.Go(func() {
			r := rand.New(rand.NewPCG(1, uint64(i)))
			for range rounds {
				other := r.IntN(workers)
				if err := dir.WriteFile("draft", sealed(fmt.Sprint(i), r), 0o644); err != nil {
					t.Error(err)
					return
				}
				if err := unix.Renameat2(unix.AT_FDCWD, place(other), unix.AT_FDCWD, place(other+1), unix.RENAME_EXCHANGE); err != nil {
					t.Error(err)
					return
				}
				if err := errors.Join(dir.Rename("draft", "file"), checkSeal(dir, "file", fmt.Sprint(i)), checkSeal(dirs[other], "file", fmt.Sprint(other))); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	running.Wait()
}
