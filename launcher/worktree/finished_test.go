package worktree

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"
	"time"
)

func TestAFinishedRunKeepsItsFiles(t *testing.T) {
	f := newFixture(t)
	f.run(fmt.Sprintf("mkdir -p out '%s'; echo report > out/report.md; echo said > '%[1]s/transcript'; chmod a-w .", f.Store.Home(f.ID)))
	finished := f.retire()
	f.expect(f.sh(finished.Dir, "cat checkout/out/report.md home/transcript"), "report", "said")
	if f.Store.HasFiles(f.ID) {
		t.Error("the next run would not start afresh")
	}
	f.sh(f.home, "mkdir data/finished/damaged; : > data/finished/damaged/run.json")
	listed, err := ListFinished(f.Store)
	if len(listed) != 1 || listed[0].Dir != finished.Dir || listed[0].Identity != f.ID || !listed[0].Ended.Equal(finished.Ended) {
		t.Errorf("listed %+v", listed)
	}
	f.expectIn(fmt.Sprint(err), "finished/damaged")
}

func TestACheckoutWithoutItsRepositoryIsNotUsed(t *testing.T) {
	f := newFixture(t)
	f.create()
	f.inCheckout("rm -rf .git")
	_, err := f.Create(t.Context())
	f.expectIn(fmt.Sprint(err), "lost its repository", "agentvm rm --files")
}

const victimsHome = "AGENTVM_TEST_VICTIMS_HOME"

func TestMain(m *testing.M) {
	if home := os.Getenv(victimsHome); home != "" {
		fmt.Fprintln(os.Stderr, cycleUntilKilled(worktreeIn(home)))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// cycleUntilKilled names each step before it takes that.
func cycleUntilKilled(w Worktree) (err error) {
	ctx := context.Background()
	var finished Finished
	create := func() error { _, err := w.Create(ctx); return err }
	steps := []func() error{
		create, w.Remove, create,
		func() error { _, err := w.Collect(ctx); return err },
		func() (err error) { finished, err = w.Retire(time.Now()); return err },
		func() error { return finished.Prune(ctx, w.Store) },
	}
	for i := 0; err == nil; i++ {
		fmt.Println(i % len(steps))
		err = steps[i%len(steps)]()
	}
	return err
}

func TestAKillLeavesNoHalfCheckout(t *testing.T) {
	f := newFixture(t)
	f.inMain("for i in $(seq 300); do mkdir d$i; echo $i > d$i/f; done; git add -A; git commit -qm many; git gc -q")
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 12 {
		victim := exec.CommandContext(t.Context(), os.Args[0])
		victim.Env, victim.Stderr = append(os.Environ(), victimsHome+"="+f.home), os.Stderr
		steps, err := victim.StdoutPipe()
		must(t, err)
		must(t, victim.Start())
		for lines := bufio.NewScanner(steps); lines.Scan() && lines.Text() != fmt.Sprint(round%6); {
			continue
		}
		time.Sleep(time.Duration(random.IntN([]int{80, 5, 80, 20, 3, 40}[round%6]*1000)) * time.Microsecond)
		must(t, victim.Process.Kill())
		if _ = victim.Wait(); victim.ProcessState.Exited() {
			t.Fatal("a step failed after an earlier kill")
		}
		f.create()
		f.expect(f.inCheckout("git status --porcelain; git fsck >&2; ls d*/f | wc -l"), "300")
	}
	runs, err := ListFinished(f.Store)
	must(t, err)
	for _, run := range runs {
		must(t, run.Prune(t.Context(), f.Store))
	}
	must(t, f.Remove())
	f.expect(f.sh(f.home, "find data -mindepth 2"))
}
