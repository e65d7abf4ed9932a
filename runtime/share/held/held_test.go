package held

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, file, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(file), 0o755))
	must(t, os.WriteFile(file, []byte(text), 0o644))
}

// stored lays out a project's changes by hand, as version 1 has them.
func stored(t *testing.T) (store, project string) {
	store, project = t.TempDir(), t.TempDir()
	put(t, project+"/a/changed", "old")
	put(t, project+"/gone/file", "old")
	top, err := os.Open(project)
	must(t, err)
	defer top.Close()
	lease, err := Acquire(store, project, top, policy.Owner, true)
	must(t, err)
	defer lease.Release()
	tree := lease.Tree.Name()
	put(t, tree+"/da/fchanged", "new")
	put(t, tree+"/dgone/xfile", "")
	put(t, tree+"/xgone", "")
	must(t, os.Symlink("/etc/passwd", tree+"/flink"))
	return store, project
}

func changesIn(t *testing.T, store string) []Change {
	t.Helper()
	projects, err := Projects(store)
	if err != nil || len(projects) != 1 {
		t.Fatalf("got %v, %v", projects, err)
	}
	changes, err := projects[0].Changes()
	must(t, err)
	return changes
}

func TestVersionOneApplies(t *testing.T) {
	store, project := stored(t)
	for _, c := range changesIn(t, store) {
		must(t, c.Apply())
	}
	text, _ := os.ReadFile(project + "/a/changed")
	target, _ := os.Readlink(project + "/link")
	if _, err := os.Lstat(project + "/gone"); err == nil || string(text) != "new" || target != "/etc/passwd" || len(changesIn(t, store)) > 0 {
		t.Errorf("got %q, %q, %v and %v", text, target, err, changesIn(t, store))
	}
}

func TestApplyTakesWhatWasShown(t *testing.T) {
	store, project := stored(t)
	shown := changesIn(t, store)[0]
	put(t, shown.Project.Dir+"/tree/da/fchanged", "sly")
	must(t, shown.Apply())
	if next := changesIn(t, store)[0]; next.Old.Data != "new" || next.New.Data != "sly" || next.ID == shown.ID {
		t.Errorf("then there is %+v", next)
	}

	shown, elsewhere := changesIn(t, store)[0], t.TempDir()
	put(t, project+"/a/changed", "the user's")
	if shown.Apply() == nil {
		t.Error("it replaced the user's later change")
	}
	put(t, elsewhere+"/changed", "new")
	must(t, os.RemoveAll(project+"/a"))
	must(t, os.Symlink(elsewhere, project+"/a"))
	if shown.Apply() == nil {
		t.Error("it followed a link")
	}
}

func TestALaterDirectoryAtThePathGetsNothing(t *testing.T) {
	store, project := stored(t)
	must(t, os.Rename(project, t.TempDir()+"/moved"))
	must(t, os.Mkdir(project, 0o755))
	for _, c := range changesIn(t, store) {
		if err := c.Apply(); !errors.Is(err, errGone) {
			t.Errorf("%s: got %v", c.Path, err)
		}
		must(t, c.Drop())
	}
	if left := changesIn(t, store); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
}

func TestANewerFormatIsNamed(t *testing.T) {
	store := t.TempDir()
	put(t, store+"/p/project.json", `{"version": 2}`)
	if _, err := Projects(store); err == nil || !strings.Contains(err.Error(), "newer agentvm") {
		t.Errorf("got %v", err)
	}
}

func TestDropFollowsNoLinkInTheTree(t *testing.T) {
	store, _ := stored(t)
	shown, elsewhere := changesIn(t, store)[0], t.TempDir()
	put(t, elsewhere+"/fchanged", "root's")
	must(t, os.RemoveAll(shown.Project.Dir+"/tree/da"))
	must(t, os.Symlink(elsewhere, shown.Project.Dir+"/tree/da"))
	_ = shown.Drop()
	_, err := os.Stat(elsewhere + "/fchanged")
	must(t, err)
	changesIn(t, store)
}

func TestApplyMakesARemovedDirectoryAgain(t *testing.T) {
	store, project := stored(t)
	must(t, os.RemoveAll(project+"/a"))
	must(t, changesIn(t, store)[0].Apply())
	if text, err := os.ReadFile(project + "/a/changed"); string(text) != "new" {
		t.Errorf("got %q, %v", text, err)
	}
}
