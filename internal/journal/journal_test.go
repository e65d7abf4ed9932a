package journal

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/disktest"
	"github.com/agentvm/agentvm/policy"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// box is a sandbox with one volume.
type box struct {
	t      testing.TB
	store  Store
	dir    *os.File
	lease  *Lease
	volume *Volume
}

func newBox(t testing.TB, store Store, name string) *box {
	dir, err := os.Open(t.TempDir())
	must(t, err)
	lease, err := store.Create(Header{Sandbox: name, Tier: policy.Owner, Mounts: []Mount{{Path: dir.Name()}}})
	must(t, err)
	segments, marks, err := lease.Files()
	must(t, err)
	recorder := NewRecorder(segments, marks, 1<<30)
	t.Cleanup(func() { recorder.Close(); lease.Release(); dir.Close() })
	return &box{t, store, dir, lease, recorder.Volume(0, dir.Name(), int(dir.Fd()))}
}

// remove has the host make a file, and the sandbox remove it.
func (b *box) remove(name string, size int) {
	must(b.t, os.WriteFile(filepath.Join(b.dir.Name(), name), bytes.Repeat([]byte("x"), size), 0o644))
	must(b.t, b.volume.Replace(Entry{int(b.dir.Fd()), name, "/" + name}, func() error { return unix.Unlinkat(int(b.dir.Fd()), name, 0) }))
}

func (b *box) begin(command string) *Running {
	running, err := b.store.Begin(b.lease.Sandbox, []string{command})
	must(b.t, err)
	return running
}

func (b *box) end(r *Running) {
	_, err := r.End()
	must(b.t, err)
}

func (b *box) run(command string, size int) {
	running := b.begin(command)
	b.remove(command, size)
	b.end(running)
}

// expectRuns takes each as its command, and the names that it changed.
func expectRuns(t *testing.T, store Store, want ...string) {
	t.Helper()
	runs, _, err := store.Runs()
	must(t, err)
	var got []string
	for _, r := range runs {
		changes, err := r.Changes()
		must(t, err)
		var names []string
		for file := range changes.ByPath {
			names = append(names, filepath.Base(file))
		}
		slices.Sort(names)
		flags := map[bool]string{true: " overlapped"}[r.Overlapped] + map[bool]string{true: " running"}[r.Running]
		got = append(got, fmt.Sprintf("%s%s: %s", strings.Join(r.Command, " "), flags, strings.Join(names, " ")))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the runs are %q, want %q", got, want)
	}
}

func TestWhichRunAChangeBelongsTo(t *testing.T) {
	b := newBox(t, Store(t.TempDir()), "box")
	b.remove("start", 1)
	agent := b.begin("agent")
	b.remove("a", 1)
	shell := b.begin("shell")
	b.remove("b", 1)
	b.end(shell)
	b.remove("c", 1)
	b.end(agent)
	b.remove("background", 1)
	b.end(b.begin("idle"))
	killed := b.begin("killed")
	b.remove("d", 1)
	killed.marks.Close()
	b.remove("e", 1)
	defer b.end(b.begin("last"))
	b.remove("f", 1)
	expectRuns(t, b.store, ": start", "agent overlapped: a b c", "shell overlapped: b", ": background", "killed: d e", "last running: f")
	if _, err := b.store.Begin("another", []string{"x"}); !errors.Is(err, ErrNoJournal) {
		t.Errorf("a sandbox without a journal gives %v", err)
	}
}

func TestAMarkThatIsCutShortHidesNoOther(t *testing.T) {
	b := newBox(t, Store(t.TempDir()), "box")
	b.run("one", 1)
	marks, err := os.OpenFile(filepath.Join(b.lease.Dir, marksFile), os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	defer marks.Close()
	_, err = marks.WriteString(`{"time":"20`)
	must(t, err)
	b.remove("between", 1)
	b.run("two", 1)
	expectRuns(t, b.store, "one: one", ": between", "two: two")
}

func TestPruning(t *testing.T) {
	store, now := Store(t.TempDir()), time.Now()
	stopped, live := newBox(t, store, "stopped"), newBox(t, store, "live")
	age := func(b *box, days int) {
		segments, err := b.lease.segments()
		must(t, err)
		for _, suffix := range []string{logSuffix, dataSuffix} {
			must(t, os.Chtimes(segments[len(segments)-1].path(suffix), now, now.AddDate(0, 0, -days)))
		}
	}
	for i, name := range []string{"a", "b", "c"} {
		stopped.run(name, 1<<20)
		age(stopped, 30-10*i)
	}
	stopped.lease.Release()
	live.run("d", 1<<20)
	age(live, 5)
	defer live.end(live.begin("long"))
	live.remove("early", 1<<20)
	age(live, 40)
	live.run("e", 1<<20)

	const long, last = "long overlapped running: e early", "e overlapped: e"
	must(t, store.Prune(Retention{25 * 24 * time.Hour, 1 << 30}, now))
	expectRuns(t, store, "b: b", "c: c", "d: d", long, last)
	must(t, store.Prune(Retention{25 * 24 * time.Hour, 7 << 19}, now))
	expectRuns(t, store, "d: d", long, last)
	if _, err := os.Lstat(stopped.lease.Dir); err == nil {
		t.Error("a journal stays without its runs")
	}
	must(t, store.Prune(Retention{time.Nanosecond, 1}, now.Add(time.Hour)))
	expectRuns(t, store, long, last)
}

func TestPruningKeepsTheLastRunWhateverItsSize(t *testing.T) {
	b := newBox(t, Store(t.TempDir()), "box")
	b.run("old", 1<<20)
	b.run("large", 1<<20)
	b.remove("log", 1)
	b.lease.Release()
	must(t, b.store.Prune(Retention{time.Hour, 1}, time.Now()))
	runs, _, err := b.store.Runs()
	if err != nil || len(runs) != 2 || !slices.Equal(runs[0].Command, []string{"large"}) {
		t.Errorf("%d runs are left, and the error is %v; want the last command and what followed it", len(runs), err)
	}
}

func TestADamagedJournalHidesNoOtherAndIsPrunedInTime(t *testing.T) {
	store := Store(t.TempDir())
	good := newBox(t, store, "good")
	good.run("good", 1)
	header, err := os.ReadFile(filepath.Join(good.lease.Dir, headerFile))
	must(t, err)
	damaged := disktest.Damaged(header)
	damaged["newer"] = []byte(`{"version": 2}`)
	for name, data := range damaged {
		must(t, os.Mkdir(filepath.Join(string(store), name), 0o700))
		must(t, os.WriteFile(filepath.Join(string(store), name, headerFile), data, 0o600))
	}
	expectRuns(t, store, "good: good")
	if _, unreadable, _ := store.Runs(); len(unreadable) != len(damaged) {
		t.Errorf("unreadable are %q", unreadable)
	}
	must(t, store.Prune(Retention{time.Hour, 1 << 30}, time.Now().Add(2*time.Hour)))
	if _, unreadable, _ := store.Runs(); len(unreadable) != 1 || !strings.Contains(unreadable[0].Error(), "newer agentvm") {
		t.Errorf("after pruning, unreadable are %q", unreadable)
	}
}

func TestALogThatIsCutShortKeepsItsWholeRecords(t *testing.T) {
	var log []byte
	var ends []int
	for kind := beforeEntry; kind <= rewritten; kind++ {
		log = (&record{kind: kind, path: "/a", length: 1, state: State{Mode: unix.S_IFLNK, Target: "b"}}).appendTo(log)
		ends = append(ends, len(log))
	}
	for length := range len(log) + 1 {
		want, _ := slices.BinarySearch(ends, length+1)
		got := 0
		if err := readRecords(bytes.NewReader(log[:length]), func(*record) { got++ }); err != nil || got != want {
			t.Fatalf("%d bytes give %d records and %v, want %d", length, got, err, want)
		}
	}
	log[frameBytes+5]++
	if err := readRecords(bytes.NewReader(log), func(*record) {}); !errors.Is(err, errDamaged) {
		t.Errorf("a changed byte gives %v", err)
	}
}

func TestTheFirstRangeThatWasSavedCounts(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		v := Version{State: State{Mode: unix.S_IFREG, Size: r.Int64N(40)}}
		want, got := make([]int64, v.Size), make([]int64, v.Size)
		for i := range r.Int64N(8) {
			e := Extent{Offset: r.Int64N(45), Length: 1 + r.Int64N(15), position: 1000 * (i + 1)}
			for at := e.Offset; at < min(e.Offset+e.Length, v.Size); at++ {
				if want[at] == 0 {
					want[at] = e.position + at - e.Offset
				}
			}
			if v.saved = append(v.saved, e); r.IntN(3) == 0 {
				v.Extents() // what is saved afterwards must still count
			}
		}
		for _, e := range v.Extents() {
			for i := range e.Length {
				got[e.Offset+i] += e.position + i
			}
		}
		if !slices.Equal(got, want) || v.IsWhole() == slices.Contains(want, 0) {
			t.Fatalf("%+v gives %v, want %v", v.saved, got, want)
		}
	}
}

func BenchmarkExtentsOfScatteredWrites(b *testing.B) {
	for _, blocks := range []int64{4000, 16000} {
		var saved []Extent
		for i := blocks; i > 0; i-- {
			saved = append(saved, Extent{Offset: 2 * i * minBlock, Length: minBlock})
		}
		b.Run(fmt.Sprint(blocks), func(b *testing.B) {
			for b.Loop() {
				(&Version{State: State{Mode: unix.S_IFREG, Size: 1 << 40}, saved: saved}).IsWhole()
			}
		})
	}
}

// A file server that a guest has taken over can write any log.
func FuzzLog(f *testing.F) {
	for _, path := range []string{"/", "/a", "/../outside", "/a/../../outside", "a", "//a", "/a\x00"} {
		for volume := range 3 {
			var bodies []byte
			for kind := beforeEntry; kind <= rewritten; kind++ {
				body := (&record{kind: kind, volume: volume, path: path, length: 5, state: State{Mode: unix.S_IFREG, Size: 9}}).appendTo(nil)[frameBytes:]
				bodies = append(append(bodies, byte(len(body))), body...)
			}
			f.Add(bodies)
		}
	}
	j := &Journal{Header: Header{Mounts: []Mount{{Path: "/project"}, {Path: "/home/file", IsFile: true}}}}
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = readRecords(bytes.NewReader(data), func(*record) {}) // it must only not panic
		changes, err := (&Run{Journal: j}).Changes()
		must(t, err)
		changes.following = false
		for len(data) > 1 {
			length := min(int(data[0]), len(data)-1)
			if r, ok := decodeRecord(data[1 : 1+length]); ok {
				changes.add(segment{journal: j}, &r)
			}
			data = data[1+length:]
		}
		for file := range changes.ByPath {
			if file != filepath.Clean(file) || !policy.Within("/project", file) && file != "/home/file" {
				t.Errorf("a record names %q", file)
			}
		}
		for _, v := range changes.Versions {
			for _, e := range v.Extents() {
				if e.Offset < 0 || e.Length <= 0 || e.Offset+e.Length > v.Size {
					t.Errorf("a version of %d bytes has %+v", v.Size, e)
				}
			}
		}
	})
}
