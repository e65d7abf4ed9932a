package main

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/share/held"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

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
	switch {
	case errors.Is(c.Problem, fs.ErrPermission):
		s.Summary = "it takes sudo to read"
	case c.Problem != nil:
		s.Summary = c.Problem.Error()
	case c.Repository != nil:
		s.Summary, s.Diff = showRepository(c.Repository)
	case isText(c.Old.Data) && isText(c.New.Data):
		s.Diff = udiff.Unified("on the host", "in the sandbox", c.Review.Before, c.New.Data)
	default:
		s.Summary += fmt.Sprintf("; NOT SHOWN, since it is binary or large: %d -> %d bytes", len(c.Old.Data), len(c.New.Data))
	}
	if risk := c.Risk(); risk != "" {
		s.Summary += "; it " + risk
	}
	return s
}

func isText(data string) bool {
	return len(data) <= maxDiffed && utf8.ValidString(data) && !strings.Contains(data, "\x00")
}

// showRepository lists the new commits, and the versions of protected files that they and the index bring.
func showRepository(r *held.Repository) (summary, details string) {
	summary = "git's " + strings.Join(r.Names, ", ")
	if r.MovedOn {
		summary = "commits of the sandbox's; your git has moved on since, so applying puts them on a new branch"
	}
	var b strings.Builder
	for _, tip := range r.Tips {
		fmt.Fprintf(&b, "%s -> %.12s %s\n", escape(tip.Ref), tip.ID, escape(tip.Subject))
	}
	for _, f := range r.Findings {
		fmt.Fprintf(&b, "%s, in %s  (%s -> %s)\n", escape(f.Path), escape(f.Source), kindOfBlob(f.Old), kindOfBlob(f.New))
		if before, after := string(f.Old.Data), string(f.New.Data); !f.New.Omitted && isText(before) && isText(after) {
			b.WriteString(udiff.Unified("before", "after", before, after))
		} else {
			b.WriteString("NOT SHOWN, since it is binary, large or missing\n")
		}
	}
	return summary, b.String()
}

func kindOfBlob(blob writeback.Blob) string {
	if blob.Mode == unix.S_IFDIR|unix.S_IFLNK {
		return "a submodule"
	}
	return kindOf(held.Version{Mode: blob.Mode})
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
	return fmt.Sprintf("%s  %s  (%s; %s tier)\n%s\n", s.ID, escape(s.Path), escape(s.Summary), s.Tier, strings.ReplaceAll(s.Diff, "\t", "    "))
}
