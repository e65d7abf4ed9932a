package fscheck

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path"
	"testing"

	"golang.org/x/sys/unix"
)

var seed = flag.Uint64("seed", 1, "which sequence of operations to run")

const steps = 3000

// sequence is the state of a run. Its few names make operations collide.
type sequence struct {
	*rand.Rand
	// files stay open across whatever happens to their names. -1 is none.
	files [4]int
}

func (s *sequence) name() (name string) {
	for range 1 + s.IntN(3)/2 + s.IntN(6)/5 {
		name = path.Join(name, string(rune('a'+s.IntN(5))))
	}
	return name
}

func (s *sequence) file() int { return s.files[s.IntN(len(s.files))] }

func (s *sequence) offset() int64 { return s.Int64N(40000) }

func (s *sequence) data() []byte { return bytes.Repeat([]byte{byte(s.Uint32())}, s.IntN(10000)) }

func oneOf[T any](s *sequence, values ...T) T { return values[s.IntN(len(values))] }

// describe leaves out what differs between two directories of one file system.
func describe(st *unix.Stat_t, err error) (string, error) {
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		st.Size = 0
	}
	return fmt.Sprintf("mode %o, %d links, %d bytes", st.Mode, st.Nlink, st.Size), err
}

func (s *sequence) open() (string, error) {
	slot := &s.files[s.IntN(len(s.files))]
	fd, err := unix.Open(s.name(), unix.O_RDWR|oneOf(s, 0, unix.O_CREAT, unix.O_CREAT, unix.O_CREAT|unix.O_EXCL)|oneOf(s, 0, 0, unix.O_TRUNC, unix.O_APPEND), 0o644)
	if err == nil {
		_ = unix.Close(*slot) // there may be none
		*slot = fd
	}
	return "", err
}

// operation returns what it read, if anything.
type operation struct {
	name string
	run  func() (string, error)
}

func (s *sequence) operations() []operation {
	const here = unix.AT_FDCWD
	change := func(name string, run func() error) operation {
		return operation{name, func() (string, error) { return "", run() }}
	}
	return []operation{
		{"open", s.open}, {"open", s.open},
		change("mkdir", func() error { return unix.Mkdir(s.name(), 0o755) }),
		change("rmdir", func() error { return unix.Rmdir(s.name()) }),
		change("unlink", func() error { return unix.Unlink(s.name()) }),
		change("link", func() error { return unix.Link(s.name(), s.name()) }),
		change("symlink", func() error { return unix.Symlink(s.name(), s.name()) }),
		change("rename", func() error {
			return unix.Renameat2(here, s.name(), here, s.name(), oneOf[uint](s, 0, 0, unix.RENAME_NOREPLACE, unix.RENAME_EXCHANGE))
		}),
		change("chmod", func() error { return unix.Chmod(s.name(), 0o700|s.Uint32N(0o100)) }),
		change("truncate", func() error { return unix.Truncate(s.name(), s.offset()) }),
		change("ftruncate", func() error { return unix.Ftruncate(s.file(), s.offset()) }),
		change("fallocate", func() error {
			return unix.Fallocate(s.file(), oneOf[uint32](s, 0, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE), s.offset(), 1+s.offset())
		}),
		{"write", func() (string, error) {
			n, err := unix.Pwrite(s.file(), s.data(), s.offset())
			return fmt.Sprint(n), err
		}},
		{"read", func() (string, error) {
			buf := s.data()
			n, err := unix.Pread(s.file(), buf, s.offset())
			return fmt.Sprint(n, crc32.ChecksumIEEE(buf[:max(n, 0)])), err
		}},
		{"read all", func() (string, error) {
			data, err := os.ReadFile(s.name())
			return fmt.Sprint(len(data), crc32.ChecksumIEEE(data)), errors.Unwrap(err)
		}},
		{"list", func() (string, error) {
			entries, err := os.ReadDir(s.name())
			return fmt.Sprint(entries), errors.Unwrap(err)
		}},
		{"lstat", func() (string, error) {
			var st unix.Stat_t
			return describe(&st, unix.Lstat(s.name(), &st))
		}},
		{"fstat", func() (string, error) {
			var st unix.Stat_t
			return describe(&st, unix.Fstat(s.file(), &st))
		}},
	}
}

// TestRandomOperations prints each outcome, for comparison with a run elsewhere.
func TestRandomOperations(t *testing.T) {
	t.Chdir(newDir(t))
	defer unix.Umask(unix.Umask(0o022))
	s := &sequence{Rand: rand.New(rand.NewPCG(*seed, 0)), files: [4]int{-1, -1, -1, -1}}
	var transcript bytes.Buffer
	operations, succeeded := s.operations(), map[string]bool{}
	for step := range steps {
		o := oneOf(s, operations...)
		outcome, err := o.run()
		succeeded[o.name] = succeeded[o.name] || err == nil
		fmt.Fprintln(&transcript, step, o.name, outcome, err)
	}
	for _, o := range operations {
		if !succeeded[o.name] {
			t.Errorf("%s never succeeded", o.name)
		}
	}
	if *top != "" {
		fmt.Print(&transcript)
	}
}
