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

	"github.com/spf13/cobra"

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
safe while the sandbox runs. A path, or "all", takes whatever is held by then.

Commits that change such a file are held too, as one change to the repository. They
are applied with the file if they bring no other version of it.`,
		Args: cobra.MaximumNArgs(1),
		RunE: collectingReviewed(r.run),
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
	case len(r.apply)+len(r.drop) > 0:
		return r.settleNamed(cmd, changes)
	case wantsJSON(cmd) || len(changes) == 0:
		shown := []shownChange{}
		for _, c := range changes {
			shown = append(shown, showChange(c))
		}
		return show(cmd, shown, row("Nothing is held."))
	}
	return askAbout(cmd, changes)
}

// askAbout shows each change, and on a terminal asks what to do with it.
func askAbout(cmd *cobra.Command, changes []held.Change) error {
	var done settled
	answers, asks := bufio.NewReader(cmd.InOrStdin()), isTerminal(cmd.InOrStdin()) && isTerminal(cmd.OutOrStdout())
	for _, c := range changes {
		if asks && len(done.paths) > 0 && c.IsReviewed() {
			done.apply(c)
			continue
		}
		if _, err := io.WriteString(cmd.OutOrStdout(), escapeLines(showChange(c).String())); err != nil {
			return err
		}
		if !asks {
			continue
		}
		fmt.Fprint(cmd.OutOrStdout(), "Apply, drop or keep it? [a/d/K] ")
		answer, _ := answers.ReadString('\n') // no answer keeps it
		switch strings.ToLower(strings.TrimSpace(answer)) {
		case "a", "apply":
			done.apply(c)
		case "d", "drop":
			done.drop(c)
		}
	}
	return done.show(cmd)
}

// settleNamed does nothing unless each name is a change's. A repository's commits follow the files that they waited for.
func (r *reviewer) settleNamed(cmd *cobra.Command, changes []held.Change) error {
	names := slices.Concat(r.apply, r.drop)
	for _, name := range names {
		if name != "all" && !slices.ContainsFunc(changes, func(c held.Change) bool { return isNamed(c, name) }) {
			return fmt.Errorf("no held change is %q; it may have changed since it was shown", name)
		}
	}
	var done settled
	for _, c := range changes {
		switch {
		case !slices.ContainsFunc(names, func(name string) bool { return isNamed(c, name) }):
			if len(r.apply) > 0 && c.IsReviewed() {
				done.apply(c)
			}
		case len(r.drop) > 0:
			done.drop(c)
		case c.Risk() != "" && !slices.Contains(names, c.ID): // an ID shows that the user has seen the change
			done.add(c, "", fmt.Errorf("it %s; to apply it even so, run `agentvm review --apply %s`", c.Risk(), c.ID))
		default:
			done.apply(c)
		}
	}
	return done.show(cmd)
}

func isNamed(c held.Change, name string) bool {
	path, _ := filepath.Abs(name) // it then matches nothing
	return name == "all" || name == c.ID || filepath.Join(layers.Resolve(filepath.Dir(path)), filepath.Base(path)) == pathOf(c)
}

// settled is what a review has done.
type settled struct {
	paths []string
	rows  [][]string
	err   error
}

func (s *settled) add(c held.Change, done string, err error) {
	if err != nil {
		s.err = errors.Join(s.err, fmt.Errorf("%s: %w", pathOf(c), err))
		return
	}
	s.paths, s.rows = append(s.paths, pathOf(c)), append(s.rows, row(done+" "+pathOf(c)))
}

func (s *settled) apply(c held.Change) {
	err := c.Apply()
	if s.add(c, "Applied", err); err == nil && c.Repository != nil && c.Repository.MovedOn {
		for _, tip := range c.Repository.Tips {
			s.rows = append(s.rows, row("The sandbox's "+tip.Ref+" is now the branch "+tip.BranchName()))
		}
	}
}

func (s *settled) drop(c held.Change) {
	err := c.Drop()
	if s.add(c, "Dropped", err); err == nil && c.Repository != nil {
		for _, tip := range c.Repository.Tips {
			s.rows = append(s.rows, row(fmt.Sprintf("For two weeks, `git branch %s %.12s` gets the sandbox's %s back", tip.BranchName(), tip.ID, tip.Ref)))
		}
	}
}

func (s *settled) show(cmd *cobra.Command) error {
	err := show(cmd, append([]string{}, s.paths...), s.rows...)
	return errors.Join(err, s.err)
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
	checkouts := checkoutsOf(cmd, dir)
	for _, p := range projects {
		if !r.all && !policy.Within(p.Path, dir) && !policy.Within(dir, p.Path) && !gitDirs[p.Path] && !checkouts[p.Path] {
			continue
		}
		if slices.Contains(r.drop, "all") {
			_ = p.DropPrivate() // Changes meets the same error
		}
		found, err := p.Changes()
		if errors.Is(err, fs.ErrPermission) {
			tell(cmd, "warning: what is held for %s is another user's to review, or root's", p.Path)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			tell(cmd, "warning: not all that is held for %s can be read: %v", p.Path, err)
		}
		changes = append(changes, found...)
	}
	return held.RepositoriesLast(changes), nil
}

func pathOf(c held.Change) string { return c.Project.Path + c.Path }
