package held

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/disktest"
	"github.com/agentvm/agentvm/policy"
)

func acquire(t *testing.T, store, project string) (*Lease, error) {
	top, err := os.Open(project)
	must(t, err)
	defer top.Close()
	return Acquire(store, project, top, policy.Owner, true)
}

func TestAFullStoreRecovers(t *testing.T) {
	disktest.Run(t, func(disk disktest.Disk) {
		project, free := t.TempDir(), disk.Fill()
		if _, err := acquire(t, disk.Dir, project); !errors.Is(err, unix.ENOSPC) {
			t.Fatal(err)
		}
		if projects, err := Projects(disk.Dir); err != nil || len(projects) > 0 {
			t.Error(projects, err)
		}
		free()
		lease, err := acquire(t, disk.Dir, project)
		must(t, err)
		defer lease.Release()
		changesIn(t, disk.Dir)
	})
}

func TestADamagedRecordLosesAndBlocksNothing(t *testing.T) {
	store, project := stored(t)
	before := changesIn(t, store)
	file := filepath.Join(before[0].Project.Dir, recordFile)
	record, err := os.ReadFile(file)
	must(t, err)
	damages := disktest.Damaged(record)
	damages["another path"] = []byte(strings.Replace(string(record), project, "/elsewhere", 1))
	for name, damaged := range damages {
		put(t, file, string(damaged))
		other, err := acquire(t, store, t.TempDir())
		must(t, err)
		if projects, err := Projects(store); len(projects) != 1 || !errors.Is(err, ErrRecord) || !strings.Contains(err.Error(), file) {
			t.Errorf("%s, from elsewhere: got %v, %v", name, projects, err)
		}
		other.Release()
		if projects, err := Projects(store, "/absent", project); err != nil || len(projects) != 1 || projects[0] != before[0].Project {
			t.Errorf("%s, in the project: got %v, %v", name, projects, err)
		}
		lease, err := acquire(t, store, project)
		must(t, err)
		lease.Release()
		if after := changesIn(t, store); len(after) != len(before) || after[0].ID != before[0].ID {
			t.Errorf("%s: then there are %v", name, after)
		}
	}
}

func TestANewerRecordIsLeftAlone(t *testing.T) {
	store, project := stored(t)
	file := filepath.Join(changesIn(t, store)[0].Project.Dir, recordFile)
	put(t, file, `{"version": 2}`)
	_, err := acquire(t, store, project)
	if now, _ := os.ReadFile(file); err == nil || !strings.Contains(err.Error(), "upgrade agentvm") || string(now) != `{"version": 2}` {
		t.Errorf("got %v and %q", err, now)
	}
}

// What is never made in the project cannot be left there by a kill.
func TestApplyMakesNoDraftInTheProject(t *testing.T) {
	store, project := stored(t)
	watch, err := unix.InotifyInit1(unix.IN_NONBLOCK)
	must(t, err)
	defer unix.Close(watch)
	for _, dir := range []string{project, project + "/a"} {
		_, err := unix.InotifyAddWatch(watch, dir, unix.IN_CREATE|unix.IN_MOVED_TO)
		must(t, err)
	}
	for _, c := range changesIn(t, store) {
		must(t, c.Apply())
	}
	events := make([]byte, 4096)
	_, err = unix.Read(watch, events)
	if names := string(events); err != nil || !strings.Contains(names, "changed") || !strings.Contains(names, "link") || strings.Contains(names, DraftPrefix) {
		t.Errorf("got %q, %v", strings.ReplaceAll(names, "\x00", ""), err)
	}
}

func TestListingSweepsAbandonedDrafts(t *testing.T) {
	store, project := stored(t)
	draft := project + "/a/" + DraftPrefix + "d67e2e944994496c-0" // the first of "changed"
	put(t, draft, "new")
	changesIn(t, store)
	if _, err := os.Lstat(draft); err == nil {
		t.Error("the draft is still there")
	}
}
