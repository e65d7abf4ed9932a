package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
	"github.com/agentvm/agentvm/runtime/share/held"
)

type reviewer struct {
	all         bool
	apply, drop []string
}

func reviewCommand() *cobra.Command {
	var r reviewer
	cmd := &cobra.Command{
		Use:   "review [DIRECTORY]",
		Short: "Show the changes that sandboxes have made to files your machine would run, and apply or drop them",
		Long: `Show the changes that sandboxes have made to files your machine would run, and apply or drop them.

On a terminal it asks about each. An ID stands for a change as it was shown, so it is
safe while the sandbox runs. A path, or "all", takes whatever is held by then.`,
		Args: cobra.MaximumNArgs(1),
		RunE: r.run,
	}
	cmd.Flags().BoolVarP(&r.all, "all", "a", false, "take every project's, and not only this directory's")
	cmd.Flags().StringArrayVar(&r.apply, "apply", nil, "give the host the change with this `ID` or path, or all")
	cmd.Flags().StringArrayVar(&r.drop, "drop", nil, "forget the change with this `ID` or path, or all")
	cmd.MarkFlagsMutuallyExclusive("apply", "drop")
	return cmd
}

func (r *reviewer) run(cmd *cobra.Command, args []string) error {
	changes, err := r.find(cmd, append(args, ".")[0])
	switch {
	case err != nil:
		return err
	case len(r.apply) > 0:
		return settle(cmd, changes, r.apply, "Applied", r.applyNamed)
	case len(r.drop) > 0:
		return settle(cmd, changes, r.drop, "Dropped", held.Change.Drop)
	case wantsJSON(cmd) || len(changes) == 0:
		shown := []shownChange{}
		for _, c := range changes {
			shown = append(shown, showChange(c))
		}
		return show(cmd, shown, row("Nothing is held."))
	}
	answers := bufio.NewReader(cmd.InOrStdin())
	for _, c := range changes {
		if _, err := io.WriteString(cmd.OutOrStdout(), escapeLines(showChange(c).String())); err != nil {
			return err
		}
		if !isTerminal(cmd.InOrStdin()) || !isTerminal(cmd.OutOrStdout()) {
			continue
		}
		fmt.Fprint(cmd.OutOrStdout(), "Apply, drop or keep it? [a/d/K] ")
		answer, _ := answers.ReadString('\n') // no answer keeps it
		switch strings.ToLower(strings.TrimSpace(answer)) {
		case "a", "apply":
			err = errors.Join(err, describe(c, c.Apply()))
		case "d", "drop":
			err = errors.Join(err, describe(c, c.Drop()))
		}
	}
	return err
}

// applyNamed loses a credential only for an ID, which shows that the user has seen the change.
func (r *reviewer) applyNamed(c held.Change) error {
	if len(c.Review.Lost) > 0 && !slices.Contains(r.apply, c.ID) {
		return fmt.Errorf("it %s; to apply it even so, run `agentvm review --apply %s`", losses(c), c.ID)
	}
	return c.Apply()
}

func losses(c held.Change) string {
	return "would lose the real value of " + strings.Join(c.Review.Lost, ", ")
}

// find returns the changes in the projects at, above and below a directory.
func (r *reviewer) find(cmd *cobra.Command, dir string) (changes []held.Change, err error) {
	config, configErr := nodeConfig(cmd)
	dir, err = filepath.Abs(dir)
	if err := errors.Join(configErr, err); err != nil {
		return nil, err
	}
	dir = layers.Resolve(dir)
	// A worktree's repository is a project of its own.
	gitDirs := map[string]bool{}
	for above := range layers.Upward(dir) {
		gitDirs[layers.GitDirOf(above)] = true
	}
	projects, err := held.Projects(config.HeldDir, slices.AppendSeq(slices.Collect(layers.Upward(dir)), maps.Keys(gitDirs))...)
	if errors.Is(err, held.ErrRecord) {
		tell(cmd, "warning: %v", err)
	} else if err != nil {
		return nil, err
	}
	for _, p := range projects {
		if !r.all && !policy.Within(p.Path, dir) && !policy.Within(dir, p.Path) && !gitDirs[p.Path] {
			continue
		}
		found, err := p.Changes()
		if errors.Is(err, fs.ErrPermission) {
			tell(cmd, "warning: what is held for %s is another user's to review, or root's", p.Path)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			tell(cmd, "warning: not all that is held for %s can be read: %v", p.Path, err)
		}
		changes = append(changes, found...)
	}
	return changes, nil
}

func pathOf(c held.Change) string { return c.Project.Path + c.Path }

func describe(c held.Change, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", pathOf(c), err)
	}
	return nil
}

// settle does nothing unless each name is a change's.
func settle(cmd *cobra.Command, changes []held.Change, names []string, done string, act func(held.Change) error) (err error) {
	is := func(c held.Change, name string) bool {
		path, _ := filepath.Abs(name)
		return name == "all" || name == c.ID || filepath.Join(layers.Resolve(filepath.Dir(path)), filepath.Base(path)) == pathOf(c)
	}
	for _, name := range names {
		if name != "all" && !slices.ContainsFunc(changes, func(c held.Change) bool { return is(c, name) }) {
			return fmt.Errorf("no held change is %q; it may have changed since it was shown", name)
		}
	}
	paths, rows := []string{}, [][]string(nil)
	for _, c := range changes {
		if !slices.ContainsFunc(names, func(name string) bool { return is(c, name) }) {
			continue
		}
		if problem := describe(c, act(c)); problem != nil {
			err = errors.Join(err, problem)
		} else {
			paths, rows = append(paths, pathOf(c)), append(rows, row(done+" "+pathOf(c)))
		}
	}
	return errors.Join(show(cmd, paths, rows...), err)
}

type shownChange struct {
	ID      string      `json:"id"`
	Path    string      `json:"path"`
	Tier    policy.Tier `json:"tier"`
	Summary string      `json:"summary"`
	Diff    string      `json:"diff,omitempty"`
}

// maxDiffed is far more than anyone reads, and bounds the time that a diff takes.
const maxDiffed = 1 << 20

func showChange(c held.Change) shownChange {
	s := shownChange{ID: c.ID, Path: pathOf(c), Tier: c.Project.Tier, Summary: kindOf(c.Old) + " -> " + kindOf(c.New)}
	isText := func(v held.Version) bool {
		return len(v.Data) <= maxDiffed && utf8.ValidString(v.Data) && !strings.Contains(v.Data, "\x00")
	}
	switch {
	case errors.Is(c.Problem, fs.ErrPermission):
		s.Summary = "it takes sudo to read"
	case c.Problem != nil:
		s.Summary = c.Problem.Error()
	case isText(c.Old) && isText(c.New):
		s.Diff = udiff.Unified("on the host", "in the sandbox", c.Review.Before, c.New.Data)
	default:
		s.Summary += fmt.Sprintf("; NOT SHOWN, since it is binary or large: %d -> %d bytes", len(c.Old.Data), len(c.New.Data))
	}
	if len(c.Review.Lost) > 0 {
		s.Summary += "; it " + losses(c)
	}
	return s
}

func kindOf(v held.Version) string {
	switch v.Mode & unix.S_IFMT {
	case 0:
		return "nothing"
	case unix.S_IFLNK:
		return "a link"
	case unix.S_IFDIR:
		return "a directory"
	}
	return fmt.Sprintf("a file of mode %03o", v.Mode&0o777)
}

func (s shownChange) String() string {
	// Tabs are shown as spaces, and every other control character as its escape.
	return fmt.Sprintf("%s  %s  (%s; %s tier)\n%s\n", s.ID, escape(s.Path), s.Summary, s.Tier, strings.ReplaceAll(s.Diff, "\t", "    "))
}
