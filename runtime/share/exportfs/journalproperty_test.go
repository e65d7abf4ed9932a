package exportfs

import (
	"bufio"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/disktest"
	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/internal/journal/restore"
)

var undoSeeds = flag.Uint64("undo-seeds", 60, "how many seeds the undo property tests try")

// eachSeed gives every sixth vandal a file that is saved in blocks, unless the journal has room.
func eachSeed(t *testing.T, count uint64, test func(t *testing.T, v *vandal, seed uint64)) {
	for seed := range count {
		if !t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			v := newVandal(seed, map[bool]int64{true: 4<<20 + 12345}[seed%6 == 5])
			defer v.explainFailure(t)
			test(t, v, seed)
		}) {
			return
		}
	}
}

func TestUndoRestoresAnyRunsAndCanBeUndone(t *testing.T) {
	eachSeed(t, *undoSeeds, func(t *testing.T, v *vandal, seed uint64) {
		dir, store := t.TempDir(), journal.Store(t.TempDir())
		v.populate(t, dir)
		g := newJournaledGuest(t, dir, store, []int64{32 << 20, roomyLimit}[seed/6%2], Options{})
		original := takeSnapshot(t, dir)
		first := g.run(func() { v.rampage(g, 1+v.IntN(50)) })
		between := takeSnapshot(t, dir)
		second := g.run(func() { v.rampage(g, 1+v.IntN(50)) })
		last := takeSnapshot(t, dir)

		undoneSecond := undoAll(t, store, second)
		between.expect(t, dir, "after the undo of the second run")
		undoneFirst := undoAll(t, store, first)
		original.expect(t, dir, "after the undo of both runs")
		undoAll(t, store, undoneFirst)
		between.expect(t, dir, "after the undo of the last undo")
		undoAll(t, store, undoneSecond)
		last.expect(t, dir, "after the undo of both undos")
	})
}

func TestUndoOfARunTakesThoseThatRanDuringIt(t *testing.T) {
	eachSeed(t, *undoSeeds/3, func(t *testing.T, v *vandal, _ uint64) {
		dir, store := t.TempDir(), journal.Store(t.TempDir())
		v.populate(t, dir)
		g := newJournaledGuest(t, dir, store, roomyLimit, Options{})
		original := takeSnapshot(t, dir)
		outer := g.run(func() {
			v.rampage(g, 15)
			g.run(func() { v.rampage(g, 15) })
			v.rampage(g, 15)
		})
		undoAll(t, store, outer)
		original.expect(t, dir, "after the undo")
	})
}

// Whatever the user writes, during the run or after it, is still somewhere afterwards. If it came after the run, it is still in its place.
func TestUndoNeverOverwritesTheUsersEdits(t *testing.T) {
	eachSeed(t, *undoSeeds, func(t *testing.T, v *vandal, _ uint64) {
		dir, store := t.TempDir(), journal.Store(t.TempDir())
		v.populate(t, dir)
		g := newJournaledGuest(t, dir, store, roomyLimit, Options{})
		edits := 0
		edit := func() (file, digest string) {
			file = dir + "/" + v.existing(dir)
			if info, err := os.Lstat(file); err == nil && !info.Mode().IsRegular() {
				return "", ""
			}
			if edits++; os.WriteFile(file, fmt.Append(nil, "the user's edit ", edits), 0o644) != nil {
				return "", ""
			}
			must(t, os.Chtimes(file, time.Time{}, time.Unix(int64(edits), 0))) // the clock can be too coarse
			v.log = append(v.log, "the user writes "+file)
			return file, digestOf(t, file)
		}
		var during string
		run := g.run(func() {
			v.rampage(g, 20)
			_, during = edit()
			v.rampage(g, 10)
		})
		var after []string
		for range 3 {
			if file, _ := edit(); file != "" {
				after = append(after, file)
			}
		}
		before := takeSnapshot(t, dir)
		steps, _, err := tryUndo(t, store, run)
		must(t, err)
		for _, s := range steps {
			if s.Action == restore.Fail {
				t.Errorf("%s fails: %s", s.Path, s.Reason)
			}
		}
		for _, file := range after {
			if digest := digestOf(t, file); !strings.Contains(before[strings.TrimPrefix(file, dir)], digest) {
				t.Errorf("the user's %s has been overwritten", file)
			}
		}
		everywhere := fmt.Sprint(takeSnapshot(t, dir), takeSnapshot(t, string(store)))
		if !strings.Contains(everywhere, during) && (strings.Contains(fmt.Sprint(before), during) || len(after) == 0) {
			t.Errorf("the edit that the user made during the run, %s, is lost", during)
		}
	})
}

// fillAllBut leaves some pages of a disk free.
func fillAllBut(t *testing.T, disk disktest.Disk, pages int) (free func()) {
	spare := disk.Dir + "/spare"
	must(t, os.WriteFile(spare, make([]byte, pages*4096), 0o600))
	free = disk.Fill()
	must(t, os.Remove(spare))
	return free
}

func TestAFullDiskLosesNothing(t *testing.T) {
	disktest.Run(t, func(disk disktest.Disk) {
		refusals, failedUndos := 0, 0
		for seed := range *undoSeeds {
			v, dir, store := newVandal(seed, 0), disk.Dir+"/project", journal.Store(disk.Dir+"/store")
			v.populate(t, dir)
			g := newJournaledGuest(t, dir, store, roomyLimit, Options{})
			original := takeSnapshot(t, dir)
			run := g.run(func() {
				v.rampage(g, v.IntN(10))
				defer fillAllBut(t, disk, v.IntN(20))()
				for range 30 {
					if v.strike(g) == unix.ENOSPC {
						refusals++
					}
				}
			})
			g.stop()
			free := fillAllBut(t, disk, v.IntN(20))
			if steps, _, err := tryUndo(t, store, run); err != nil || slices.ContainsFunc(steps, func(s *restore.Step) bool { return s.Action == restore.Fail }) {
				failedUndos++
			}
			free()
			undoAll(t, store, run)
			func() {
				defer v.explainFailure(t)
				original.expect(t, dir, fmt.Sprint("with seed ", seed))
			}()
			must(t, os.RemoveAll(dir))
			must(t, os.RemoveAll(string(store)))
		}
		if refusals == 0 || failedUndos == 0 {
			t.Errorf("the disk was full for %d changes and %d undos, want some of each", refusals, failedUndos)
		}
	})
}

const victimVariable = "AGENTVM_TEST_VICTIM"

// TestVictim is the process that [TestAKillLosesNothing] kills.
func TestVictim(t *testing.T) {
	args := strings.Split(os.Getenv(victimVariable), "\n")
	if len(args) != 4 {
		return
	}
	role, dir, store := args[0], args[1], journal.Store(args[2])
	seed, err := strconv.ParseUint(args[3], 10, 64)
	must(t, err)
	if role == "undo" {
		runs, _, err := store.Runs()
		must(t, err)
		tree, err := restore.Open(runs[0], runs)
		must(t, err)
		plan := tree.Plan(nil)
		fmt.Println("ready")
		_, err = plan.Apply(store)
		must(t, err)
		return
	}
	g := newJournaledGuest(t, dir, store, roomyLimit, Options{})
	g.run(func() {
		v := newVandal(seed, 0)
		v.rampage(g, 10)
		fmt.Println("ready")
		v.rampage(g, 5000)
	})
}

func killVictim(t *testing.T, after time.Duration, args ...string) {
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^TestVictim$")
	cmd.Env = append(os.Environ(), victimVariable+"="+strings.Join(args, "\n"), "TMPDIR="+t.TempDir())
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "ready\n" {
		t.Errorf("the victim says %q", line)
	}
	time.Sleep(after)
	_ = cmd.Process.Kill() // it may have finished
	_ = cmd.Wait()
}

// A file whose last change has no outcome on record stays, and its earlier version is copied aside.
func TestAKillLosesNothing(t *testing.T) {
	eachSeed(t, *undoSeeds/2, func(t *testing.T, v *vandal, seed uint64) {
		dir, store := t.TempDir(), journal.Store(t.TempDir())
		v.populate(t, dir)
		original := takeSnapshot(t, dir)
		for _, role := range []string{"server", "undo"} {
			killVictim(t, time.Duration(v.IntN(6000))*time.Microsecond, role, dir, string(store), fmt.Sprint(seed))
		}
		runs, _, err := store.Runs()
		must(t, err)
		steps, _, err := tryUndo(t, store, runs[0])
		must(t, err)
		kept := slices.DeleteFunc(steps, func(s *restore.Step) bool { return s.Reason == "" })
		if len(kept) == 0 {
			original.expect(t, dir, "after the kills")
		}
		everywhere := fmt.Sprint(takeSnapshot(t, dir), takeSnapshot(t, string(store)))
		for name, description := range original {
			_, digest, _ := strings.Cut(description, " bytes ")
			if digest, _, _ = strings.Cut(digest, " "); !strings.Contains(everywhere, digest) {
				t.Errorf("the contents of %s are lost", name)
			}
		}
		for _, s := range kept {
			if t.Logf("%s %s: %s", s.Action, s.Path, s.Reason); s.Action == restore.Fail {
				t.Fail()
			}
		}
	})
}
