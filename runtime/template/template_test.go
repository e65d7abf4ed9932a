package template

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/internal/disktest"
	"github.com/agentvm/agentvm/runtime/memfile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// builder makes templates of some contents, of which the second is common.
type builder struct {
	contents [][]byte
	builds   atomic.Int32
}

// randomBuilder has runs of data and of zeros, and a last part that ends within a page.
func randomBuilder(seed uint64) *builder {
	r, b := rand.New(rand.NewPCG(seed, 1)), &builder{}
	for _, size := range []int{200 * pageBytes, 100 * pageBytes, 1 + r.IntN(3*pageBytes)} {
		data := make([]byte, size)
		for at := 0; at < size; at += r.IntN(8 * pageBytes) {
			for end := min(size, at+1+r.IntN(70*pageBytes)); at < end; at++ {
				data[at] = byte(1 + r.IntN(255))
			}
		}
		b.contents = append(b.contents, data)
	}
	return b
}

func (b *builder) build() (parts []Part, err error) {
	b.builds.Add(1)
	for i, data := range b.contents {
		file, err := memfile.New("part")
		if err == nil {
			_, err = file.Write(data)
		}
		if err != nil {
			return nil, err
		}
		parts = append(parts, Part{File: file, Common: i == 1})
	}
	return parts, nil
}

// use returns a full template, whose parts are as they were built.
func (b *builder) use(t *testing.T, s Store, key Key) (*Template, error) {
	t.Helper()
	got, err := s.Get(t.Context(), key, b.build)
	if err != nil {
		return nil, err
	}
	t.Cleanup(got.Close)
	if err := got.Fill(); err != nil {
		return got, err
	}
	for i, part := range got.Parts {
		if data, err := io.ReadAll(io.NewSectionReader(part.File, 0, 1<<30)); err != nil || !bytes.Equal(data, b.contents[i]) {
			t.Errorf("part %d differs (%v)", i, err)
		}
	}
	return got, nil
}

func newStore(t *testing.T) Store { return Store(filepath.Join(t.TempDir(), "store")) }

func TestPartsComeBack(t *testing.T) {
	for seed := range uint64(20) {
		b, s := randomBuilder(seed), newStore(t)
		for range 2 {
			_, err := b.use(t, s, KeyOf("a"))
			must(t, err)
		}
		if b.builds.Load() != 1 {
			t.Errorf("seed %d: built %d times", seed, b.builds.Load())
		}
	}
}

func TestKeysTellFactsApart(t *testing.T) {
	if KeyOf("a b") == KeyOf("a", "b") || KeyOf("ab", "") == KeyOf("a", "b") {
		t.Error("different facts have one key")
	}
}

func TestAnyDamageIsFoundAndMended(t *testing.T) {
	b, s, key, r := randomBuilder(1), newStore(t), KeyOf("a"), rand.New(rand.NewPCG(2, 2))
	first, err := b.use(t, s, key)
	must(t, err)
	first.Close()
	whole, err := os.ReadFile(s.path(key, templateSuffix))
	must(t, err)
	for round := range 60 {
		broken := bytes.Clone(whole)
		// Half of the rounds aim at the index.
		at := len(whole) - 1 - r.IntN([]int{len(whole), 300}[round%2])
		if broken[at] ^= 1 << r.IntN(8); round%3 == 0 {
			broken = whole[:at]
		}
		must(t, os.WriteFile(s.path(key, templateSuffix), broken, 0o600))
		before := b.builds.Load()
		got, err := b.use(t, s, key)
		if errors.Is(err, ErrDamaged) {
			must(t, got.Discard())
			got, err = b.use(t, s, key)
		}
		must(t, err)
		if got.Close(); b.builds.Load() != before+1 {
			t.Fatalf("round %d: damage at %d of %d led to %d builds", round, at, len(whole), b.builds.Load()-before)
		}
	}
}

func TestConcurrentUsersBuildOnce(t *testing.T) {
	b, s := randomBuilder(1), newStore(t)
	var users sync.WaitGroup
	for range 8 {
		users.Go(func() {
			if _, err := b.use(t, s, KeyOf("a")); err != nil {
				t.Error(err)
			}
		})
	}
	if users.Wait(); b.builds.Load() != 1 {
		t.Errorf("built %d times", b.builds.Load())
	}
}

func TestWaitForABuildCanBeGivenUp(t *testing.T) {
	s, key := newStore(t), KeyOf("a")
	failure := errors.New("no boot")
	_, err := s.Get(t.Context(), key, func() ([]Part, error) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := s.Get(ctx, key, nil); !errors.Is(err, context.Canceled) {
			t.Errorf("the second user got %v", err)
		}
		ctx, cancel = context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		if _, err := s.Get(ctx, key, nil); !errors.Is(err, ErrStore) {
			t.Errorf("a user with a deadline got %v", err)
		}
		return nil, failure
	})
	if !errors.Is(err, failure) || errors.Is(err, ErrStore) {
		t.Errorf("got %v, want only the build's error", err)
	}
}

func TestCommonPartIsOneFrozenFile(t *testing.T) {
	b, s := randomBuilder(1), newStore(t)
	use := func() (*Template, os.FileInfo) {
		got, err := b.use(t, s, KeyOf("a"))
		must(t, err)
		if _, err := got.Parts[1].File.WriteAt([]byte{1}, 0); err == nil {
			t.Error("the common part can be written")
		}
		_, err = got.Parts[0].File.WriteAt([]byte{0}, 0) // which the next user must not see
		must(t, err)
		info, err := got.Parts[1].File.Stat()
		must(t, err)
		return got, info
	}
	first, original := use()
	second, _ := use()
	first.Close()
	if _, third := use(); !os.SameFile(original, third) {
		t.Error("the third user did not get the part that the second still has")
	}
	must(t, second.Discard())
	b = randomBuilder(2)
	if _, fresh := use(); os.SameFile(original, fresh) {
		t.Error("a new template got the part of the old one")
	}
}

func TestDiscardSparesANewerTemplate(t *testing.T) {
	b, s := randomBuilder(1), newStore(t)
	old, err := b.use(t, s, KeyOf("a"))
	must(t, err)
	for range 2 {
		must(t, old.Discard())
		_, err = b.use(t, s, KeyOf("a"))
		must(t, err)
	}
	if b.builds.Load() != 2 {
		t.Errorf("built %d times", b.builds.Load())
	}
}

func TestStoreKeepsWhatWasUsedLast(t *testing.T) {
	b, s := randomBuilder(1), newStore(t)
	for i := range 2 * maxTemplates {
		for _, key := range []Key{KeyOf("often"), KeyOf(strconv.Itoa(i))} {
			_, err := b.use(t, s, key)
			must(t, err)
		}
	}
	count := func() int {
		kept, _ := filepath.Glob(s.path("*", templateSuffix))
		return len(kept)
	}
	if got, want := fmt.Sprint(count(), b.builds.Load()), fmt.Sprint(maxTemplates, 2*maxTemplates+1); got != want {
		t.Errorf("kept and built %s, want %s", got, want)
	}
	kept, _ := filepath.Glob(s.path("*", templateSuffix))
	for _, path := range kept {
		must(t, os.Chtimes(path, time.Time{}, time.Unix(1, 0)))
	}
	_, err := b.use(t, s, KeyOf("after a reboot"))
	if must(t, err); count() != 1 {
		t.Errorf("kept %d templates from before the host booted", count()-1)
	}
}

func TestStoreThatOthersCanWriteIsNotUsed(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o777))
	if _, err := randomBuilder(1).use(t, Store(dir), KeyOf("a")); !errors.Is(err, ErrStore) {
		t.Errorf("got %v", err)
	}
}

func TestAFullStoreKeepsNothingAndRecovers(t *testing.T) {
	disktest.Run(t, func(disk disktest.Disk) {
		s, b, free := Store(disk.Dir+"/store"), &builder{contents: [][]byte{[]byte("a"), []byte("b"), []byte("c")}}, disk.Fill()
		if _, err := b.use(t, s, "a"); !errors.Is(err, ErrStore) {
			t.Fatal(err)
		}
		if entries, _ := os.ReadDir(string(s)); len(entries) != 1 || entries[0].Name() != "a.lock" {
			t.Errorf("the store has %v", entries)
		}
		free()
		must(t, os.WriteFile(filepath.Join(string(s), atomicfile.DraftPrefix+"abandoned"), nil, 0o600))
		_, err := b.use(t, s, "a")
		must(t, err)
		if drafts, _ := filepath.Glob(filepath.Join(string(s), atomicfile.DraftPrefix+"*")); len(drafts) > 0 {
			t.Errorf("%v are left", drafts)
		}
	})
}
