package layers

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/approval"
)

// A project's top decides what a run mounts, and which sandbox and home it gets. git finds the top by
// files that a sandbox can write. So a top is recorded before a sandbox first gets it, and from then on
// the record counts. An unrecorded top in a directory that a sandbox has had needs approval.

// keepRecordedTop replaces what git's files say with what is on record, where the record covers the working directory.
func (c *Checkout) keepRecordedTop() error {
	c.found = c.layout()
	c.foundTop = c.Top()
	for dir := range Upward(c.Dir) {
		r, err := c.exposure.store.Load(dir)
		switch {
		case err != nil:
			return err
		case r.Layout.IsTop() && (r.Layout.Kind == approval.CheckoutTop || dir == c.Dir):
			c.useRecord(dir, r.Layout)
			return nil
		case dir == c.foundTop && c.gitDir != "":
			// Releases that recorded no layout did record which directories were mounted.
			if (r.Layout.Kind != "" || !r.Writable) && c.exposure.wasGranted(c.Dir) {
				c.unapproved = c.describeFound()
			}
			return nil
		case r.Layout.Kind == "" && r.Writable && c.gitDir != "":
			c.unapproved = c.describeFound()
			return nil
		}
	}
	return nil
}

func (c *Checkout) useRecord(top string, recorded approval.Layout) {
	c.recorded = recorded
	if top != c.foundTop {
		c.gitDir, c.Origin, c.unreadable = "", "", nil
	} else if c.gitDir != "" && c.gitDir != recorded.GitDir && !policy.Within(top, c.gitDir) {
		c.unapproved = fmt.Sprintf("use the git repository %q, outside the project", c.gitDir)
	}
	if c.Root, c.Worktree = top, ""; recorded.BareRoot != "" {
		c.Root, c.Worktree = recorded.BareRoot, top
	}
}

func (c Checkout) layout() approval.Layout {
	if c.gitDir == "" {
		return approval.Layout{Kind: approval.DirectoryTop}
	}
	layout := approval.Layout{Kind: approval.CheckoutTop, GitDir: c.gitDir}
	if c.Worktree != "" {
		layout.BareRoot = c.Root
	}
	return layout
}

func (c Checkout) describeFound() string {
	text := fmt.Sprintf("have %q as its project, by git files that a sandbox may have written", c.foundTop)
	if c.found.GitDir != "" && !policy.Within(c.foundTop, c.found.GitDir) {
		text += fmt.Sprintf(", with the repository %q", c.found.GitDir)
	}
	return text
}

// moved reports whether git's files disagree with the record.
func (c Checkout) moved() bool {
	lostGit := c.recorded.Kind == approval.CheckoutTop && c.found.Kind != approval.CheckoutTop
	return c.recorded.IsTop() && (c.foundTop != c.Top() || c.found.BareRoot != c.recorded.BareRoot || lostGit)
}

// Owns reports whether a directory is part of this project, and of none that is nested in it.
func (c Checkout) Owns(dir string) bool {
	if dir = Resolve(dir); !policy.Within(c.Top(), dir) {
		return false
	}
	for ; dir != c.Top(); dir = filepath.Dir(dir) {
		if r, err := c.exposure.store.Load(dir); err != nil || r.Layout.IsTop() || GitDirOf(dir) != "" {
			return false
		}
	}
	return true
}

// reviewTop adds a change of the project's top to what needs approval. Only a run depends on it.
func (s *Stack) reviewTop() {
	c := s.Checkout
	question := c.unapproved
	switch {
	case c.moved() && s.MoveTop:
		question = c.describeFound()
	case c.moved():
		s.note(policy.Source{Place: c.Top()}.Notef("this stays the project's top, though its git files have changed; `agentvm trust --top` accepts what they say now"))
	}
	if s.asksTop = question != "" && (s.Run != nil || s.Review); s.asksTop {
		s.Changes = append(s.Changes, approval.Change{Path: c.Top(), Gained: []approval.Item{{ID: "top", Text: question}}})
	}
}

// recordTop records a top that is seen for the first time, or that the user has approved.
func (s *Stack) recordTop() error {
	c := s.Checkout
	firstSight := !c.recorded.IsTop() && c.unapproved == "" && (s.Run != nil || c.gitDir != "" && s.Tier != policy.Untrusted)
	if !s.asksTop && !firstSight || HoldsHome(c.foundTop) {
		return nil
	}
	if err := s.Dirs.Approvals().Update(c.foundTop, func(r *approval.Record) { r.Layout = c.found }); err != nil {
		return err
	}
	// The directories on the way there are now part of it.
	for dir := range Upward(c.Dir) {
		if dir == c.foundTop || !policy.Within(c.foundTop, dir) {
			break
		}
		if err := s.Dirs.Approvals().Update(dir, func(r *approval.Record) {
			if r.Writable || r.Layout.IsTop() {
				r.Layout = approval.Layout{Kind: approval.NoTop}
			}
		}); err != nil {
			return err
		}
	}
	return nil
}

// layoutBeforeGrant returns what to record of a directory that a sandbox is about to get for the first time.
func (c Checkout) layoutBeforeGrant(dir string) approval.Layout {
	if HoldsHome(dir) || c.exposure.wasGranted(dir) || GitDirOf(dir) == "" {
		return approval.Layout{Kind: approval.NoTop}
	}
	c.Root, c.Worktree, c.gitDir = dir, "", GitDirOf(dir)
	c.readConfig(context.Background())
	return c.layout()
}
