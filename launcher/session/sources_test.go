package session

import (
	"os"
	"slices"
	"testing"

	"github.com/agentvm/agentvm/launcher/box"
)

func TestAReplacedSourceTakesANewSandbox(t *testing.T) {
	for _, c := range []struct {
		name            string
		isDir, writable bool
		mayJoin         bool
	}{{"directory", true, false, false}, {"writable file", false, true, false}, {"read-only file", false, false, true}} {
		path := t.TempDir() + "/source"
		create := func() {
			err := os.Mkdir(path, 0o755)
			if !c.isDir && err == nil && os.Remove(path) == nil {
				err = os.WriteFile(path, nil, 0o644)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		create()
		s := state{Fixed: map[string]string{"mounts": "same"}, MountSources: sourcesOf([]box.Mount{{Source: path, Writable: c.writable}})}
		if got := s.differences(s); len(got) > 0 || s.checkSources() != nil {
			t.Errorf("%s: %q differ at once", c.name, got)
		}
		if err := os.Rename(path, path+".old"); err != nil {
			t.Fatal(err)
		}
		create()
		if got, err := s.differences(s), s.checkSources(); !slices.Equal(got, []string{"mounts"}) || (err == nil) != c.mayJoin {
			t.Errorf("%s: %q differ, and joining gives %v", c.name, got, err)
		}
	}
}
