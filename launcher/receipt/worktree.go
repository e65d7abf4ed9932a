package receipt

import (
	"fmt"

	"github.com/agentvm/agentvm/launcher/worktree"
)

// maxBranchesNamed bounds the other branches in a receipt's text. Its JSON has all.
const maxBranchesNamed = 5

// WorktreeLines says where a worktree run's commits and files are.
func WorktreeLines(w worktree.Outcome) []string {
	commits := count(w.Commits, "new commit") + " on the branch " + w.Branch
	for i, d := range w.Others {
		if i == maxBranchesNamed {
			commits += fmt.Sprintf(", and more on %d others", len(w.Others)-i)
			break
		}
		if commits += fmt.Sprintf(", %d on %s", d.Commits, d.Branch); d.Submodule != "" {
			commits += " in the submodule " + d.Submodule
		}
	}
	lines := []string{commits}
	if w.Held {
		lines = append(lines, "changes to protected files, and the commits that have them, wait for review: `agentvm review` brings them to the branch")
	}
	switch {
	case w.Finished != nil:
		lines = append(lines, fmt.Sprintf("the checkout and the agent's home, with its transcript, stay in %s until %s; `agentvm worktrees` lists them",
			w.Finished.Dir, w.Finished.Expires().Local().Format("2006-01-02")))
	case w.Dirty:
		lines = append(lines, "its checkout has other work too, and is kept in "+w.Kept)
	default:
		lines = append(lines, "its checkout is kept in "+w.Kept)
	}
	return lines
}
