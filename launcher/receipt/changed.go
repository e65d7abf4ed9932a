package receipt

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/internal/journal/restore"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
)

// Changed is what a run has changed in the host's files.
type Changed struct {
	// Run is the ID for `agentvm diff` and `agentvm undo`. It is empty if nothing changed.
	Run string `json:"run,omitempty"`
	restore.Summary
	// Overlapped is set if the count includes what other runs in the sandbox changed meanwhile.
	Overlapped bool `json:"overlapped,omitempty"`
	// Unknown says why there is no count.
	Unknown string `json:"unknown,omitempty"`
}

// DescribeChanges sums up a run's changes, as in "3 files (1 added, 2 deleted) and .git".
func DescribeChanges(s restore.Summary) string {
	var kinds, parts []string
	for i, n := range []int{s.Added, s.Modified, s.Deleted} {
		if n > 0 {
			kinds = append(kinds, fmt.Sprint(n, " ", []string{"added", "modified", "deleted"}[i]))
		}
	}
	switch {
	case len(kinds) > 0:
		parts = append(parts, count(s.Files(), "file")+" ("+strings.Join(kinds, ", ")+")")
	case s.Directories == 1:
		parts = append(parts, "1 directory")
	case s.Directories > 1:
		parts = append(parts, fmt.Sprint(s.Directories, " directories"))
	}
	if len(s.Git) > 0 {
		git := fmt.Sprintf("%.100s", filepath.Base(s.Git[0]))
		if len(s.Git) > 1 {
			git = fmt.Sprint(len(s.Git), " git directories")
		}
		if s.GitDeleted > 0 {
			git += " (" + count(s.GitDeleted, "file") + " deleted)"
		}
		parts = append(parts, git)
	}
	if len(parts) == 0 {
		return "nothing"
	}
	return strings.Join(parts, " and ")
}

func (r Receipt) changedLines() (lines []string) {
	switch c := r.Changed; {
	case c == nil:
	case c.Unknown != "":
		lines = append(lines, "what was changed is not known: "+c.Unknown)
	case c.Run != "":
		with := map[bool]string{true: ", with other runs at the time"}[c.Overlapped]
		lines = append(lines, fmt.Sprintf("changed %s%s: see `agentvm diff %s`, or take it back with `agentvm undo %[3]s`", DescribeChanges(c.Summary), with, c.Run))
	}
	// Refusals that have one reason are shown with it anyway.
	i := slices.IndexFunc(r.Blocked, func(d audit.Decision) bool { return d.Rule == policy.KeyUndo.Path })
	if i >= 0 && slices.ContainsFunc(r.Blocked, func(d audit.Decision) bool { return d.Reason != r.Blocked[i].Reason }) {
		lines = append(lines, fmt.Sprintf("refused to change %.200s: %s", r.Blocked[i].Destination, r.Blocked[i].Reason))
	}
	return lines
}
