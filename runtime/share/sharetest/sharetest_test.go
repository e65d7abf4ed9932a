package sharetest

import (
	"os/exec"
	"testing"
)

func TestEveryChangeIsFoundAndRepaired(t *testing.T) {
	tree := NewTree(t, map[string]string{"a/b/file": "text", "a/link": LinkTo + "$TOP/a", "empty/": "", "other": "more"})
	run := func(script string) string {
		out, err := exec.CommandContext(t.Context(), "env", "-C", tree.Dir, "sh", "-ec", script).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v: %s", script, err, out)
		}
		return string(out)
	}
	const describe = `find . -printf '%p %y %m %n %l\n' | sort; cat a/b/file other`
	want := run(describe)
	for _, script := range []string{
		"echo same > a/b/file", "chmod 0 other a/b", "rm -r a", "mv a empty", "mkdir -p empty/x/y; chmod 0 empty/x", "ln other a/twin",
		"mv a c; ln -s c a", "rmdir empty; touch empty", "rm other; mkdir other", "mv a c; mv empty a; mv c empty", "touch -h a/link",
	} {
		run(script)
		changed := tree.Changed()
		if tree.Repair(t, changed); len(changed) == 0 || len(tree.Changed()) > 0 || run(describe) != want {
			t.Errorf("%s: after %q were repaired, the tree has\n%s", script, changed, run(describe))
		}
	}
}
