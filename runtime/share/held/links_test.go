package held

import (
	"os"
	"testing"

	"github.com/agentvm/agentvm/policy"
)

func TestApplyPutsTheValuesBackInALinksTarget(t *testing.T) {
	store, project := stored(t)
	put(t, project+"/a/changed", "API_KEY=real1\n")
	must(t, os.Symlink("a/changed", project+"/.env"))
	put(t, changesIn(t, store)[0].Project.Dir+"/tree/da/fchanged", "A=1\nAPI_KEY="+policy.Placeholder("API_KEY", "")+"\n")
	must(t, changesIn(t, store)[0].Apply())
	if text, _ := os.ReadFile(project + "/.env"); string(text) != "A=1\nAPI_KEY=real1\n" {
		t.Errorf("got %q", text)
	}
}
