package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/internal/journal/restore"
	"github.com/agentvm/agentvm/launcher/history"
)

type undoer struct {
	yes, dryRun bool
	dir         workDir
}

func undoCommand() *cobra.Command {
	var u undoer
	cmd := &cobra.Command{
		Use:   "undo [RUN] [-- PATH...]",
		Short: "Put your files back as they were before a run",
		Long: `Put your files back as they were before a run, after showing what that takes.

RUN is an ID from "agentvm history", or else the last run that changed anything here
and has not been undone. A file that you have changed since stays as it is, and its
earlier version is saved for you. An undo has an ID too, so it can be undone.`,
		Example: `  agentvm undo
  agentvm undo 3f9a1c07 -- src/main.go docs`,
		Args: runArgs,
		RunE: u.run,
	}
	cmd.Flags().BoolVarP(&u.yes, "yes", "y", false, "undo without asking")
	cmd.Flags().BoolVarP(&u.dryRun, "dry-run", "n", false, "show every step, and change nothing")
	return cmd
}

func (u *undoer) run(cmd *cobra.Command, args []string) error {
	h, dir, err := openHistory(cmd)
	if err != nil {
		return err
	}
	u.dir = dir
	warnOfJournals(cmd, h)
	undo, err := h.Undo(dir.runAndPaths(cmd, args))
	if err != nil {
		return err
	}
	defer undo.Close()
	plan := undo.Report()
	noteLaterWorktree(cmd, args, h, plan.Run)
	if u.dryRun || !wantsJSON(cmd) || !u.yes {
		if err := show(cmd, plan, u.planRows(plan)...); err != nil || u.dryRun {
			return err
		}
	}
	switch {
	case u.yes, len(plan.Steps)+len(plan.Dropped) == 0:
	case !canAsk(cmd):
		return errors.New("nothing was undone, since there is no terminal to ask on; add --yes")
	case !confirm(cmd, "Undo it?"):
		return errors.New("nothing was undone")
	}
	failure := undo.Apply()
	outcome := undo.Report()
	if outcome.ID == "" {
		return failure
	}
	if err := show(cmd, outcome, u.outcomeRows(outcome)...); err != nil {
		return err
	}
	return failure
}

// maxSteps is how many of a plan's uneventful steps are shown.
const maxSteps = 40

func (u *undoer) planRows(plan history.Report) [][]string {
	rows := [][]string{row("Undo of " + describeRun(plan.Run) + ":")}
	if steps := u.stepRows(plan.Steps); u.dryRun {
		rows = append(rows, steps...)
	} else {
		rows = append(rows, cutSteps(steps)...)
	}
	if len(plan.Dropped) > 0 {
		rows = append(rows, row("  drop", fmt.Sprintf("the run's held change to %s%s", u.dir.name(plan.Dropped[0]), andOthers(len(plan.Dropped)-1))))
	}
	for _, tip := range plan.Commits {
		rows = append(rows, row("  drop", fmt.Sprintf("the held commit %s on %s, which git can still show", tip.ID, tip.Ref)))
	}
	if len(rows) == 1 {
		rows = append(rows, row("  Everything is as it was before the run."))
	}
	for _, dir := range plan.KeptRepositories {
		rows = append(rows, row(fmt.Sprintf("The run's commits in %s stay, since its branches are not moved back.", u.dir.name(dir))))
	}
	return rows
}

// cutSteps leaves every row that has a reason. Of the others, removals have the first claim to the room.
func cutSteps(steps [][]string) [][]string {
	var notes [][]string
	room := maxSteps
	for _, action := range []restore.Action{restore.Remove, restore.Restore} {
		left := 0
		steps = slices.DeleteFunc(steps, func(cells []string) bool {
			if len(cells) > 2 || strings.TrimSpace(cells[0]) != string(action) {
				return false
			}
			if room--; room < 0 {
				left++
			}
			return room < 0
		})
		if left > 0 {
			notes = append(notes, row(fmt.Sprintf("  and %d more to %s, which --dry-run lists", left, action)))
		}
	}
	return append(steps, notes...)
}

func andOthers(n int) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprintf(" and %d more", n)
}

// stepRows has one row for all the steps in a git directory that are alike. A row has a third cell if its step has a reason.
func (u *undoer) stepRows(steps []*restore.Step) (rows [][]string) {
	type kind struct{ dir, action, reason string }
	counts, places := map[kind]int{}, map[kind]int{}
	for _, s := range steps {
		name := u.dir.name(s.Path) + map[bool]string{true: "/"}[s.IsDir]
		cells := slices.DeleteFunc(row("  "+string(s.Action), name, s.Reason), func(cell string) bool { return cell == "" })
		if s.Missing {
			cells[0] = "  skip"
		}
		k := kind{s.GitDir, string(s.Action), s.Reason}
		if counts[k]++; s.GitDir == "" || counts[k] == 1 || u.dryRun {
			places[k], rows = len(rows), append(rows, cells)
		} else {
			rows[places[k]][1] = fmt.Sprintf("%s/ (%d paths)", u.dir.name(s.GitDir), counts[k])
		}
	}
	return rows
}

func (u *undoer) outcomeRows(r history.Report) (rows [][]string) {
	gitDirs := map[string]bool{}
	for _, s := range r.Steps {
		name := u.dir.name(s.Path)
		switch {
		case s.Action == restore.Fail:
			rows = append(rows, row(fmt.Sprintf("Could not restore %s: %s.", name, s.Reason)))
		case s.Missing && len(s.Copies) == 0:
			rows = append(rows, row(fmt.Sprintf("Did not restore %s: %s.", name, s.Reason)))
		case len(s.Copies) > 0 && s.GitDir == "":
			rows = append(rows, row(fmt.Sprintf("Kept both versions of %s. The earlier one is %s", name, strings.Join(s.Copies, " and "))))
		case len(s.Copies) > 0 && !gitDirs[s.GitDir]:
			gitDirs[s.GitDir] = true
			copies := strings.TrimSuffix(s.Copies[0], strings.TrimPrefix(s.Path, s.GitDir))
			rows = append(rows, row(fmt.Sprintf("Kept your files in %s. The earlier ones are in %s", u.dir.name(s.GitDir), copies)))
		}
	}
	if r.Waiting == 1 {
		rows = append(rows, row("1 held change still waits for `agentvm review`. The next sandbox sees it until you drop it."))
	} else if r.Waiting > 1 {
		rows = append(rows, row(fmt.Sprintf("%d held changes still wait for `agentvm review`. The next sandbox sees them until you drop them.", r.Waiting)))
	}
	if len(r.Steps) == 0 {
		return rows
	}
	return append(rows, row(fmt.Sprintf("Restored %d, removed %d, kept %d. `agentvm undo %s` takes this back.",
		r.Count(restore.Restore), r.Count(restore.Remove), r.Count(restore.Keep), r.ID)))
}
