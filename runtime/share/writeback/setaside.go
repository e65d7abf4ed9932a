package writeback

import (
	"fmt"
	"io"
	"strings"

	"github.com/agentvm/agentvm/runtime/share/gitstore"
)

// The user's git can move on while the guest's refs are held. The guest must then see the user's, and its own commits
// are set aside in a list. That list is held until the user takes the commits or drops them.

// SetAsideName is the list's, in the common git directory. Each line has a commit's id and the ref that it had.
const SetAsideName = "SANDBOX_COMMITS"

// SetAsideLines returns the lines of the list for the refs of a report.
func (r Report) SetAsideLines() (lines []string) {
	for _, tip := range r.Tips {
		lines = append(lines, tip.ID+" "+tip.Ref+"\n")
	}
	return lines
}

func (r repository) setAsideClass() Class {
	class := r.state(SetAsideName, false, (*judge).setAside)
	class.Harmless, class.Removal = nil, Pass
	return class
}

func (j *judge) setAside(_, after *io.SectionReader) {
	var ids []gitstore.ID
	for line := range strings.Lines(textOrNothing(after)) {
		text, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if id, ok := gitstore.ParseID(text); ok && len(ids) < maxTips {
			if commits, err := newHistory(j).newCommits(id); err != nil || len(commits) > 0 {
				j.tip(name, id)
				ids = append(ids, id)
			}
		}
	}
	for _, id := range ids {
		j.object(id)
	}
}

// Bases tells whether the user has changed the host's files. It reads each packed-refs once, so it is for one moment.
type Bases struct {
	Host   Opener
	packed map[string]map[string]gitstore.Ref
}

// Of returns a digest of a file, given its path on the host and any name that it has in a common git directory.
// It is empty for a file that does not exist.
func (b *Bases) Of(file, name string) (base string) {
	host := b.Host
	if !strings.HasPrefix(name, "refs/") {
		withOpened(host.Open, file, func(contents *io.SectionReader) bool {
			base = Fingerprint(name, contents)
			return true
		})
		return base
	}
	// `git gc` moves a ref to packed-refs without changing it.
	var ref gitstore.Ref
	if !withOpened(host.Open, file, func(contents *io.SectionReader) (ok bool) {
		ref, ok = gitstore.ParseRef(textOrNothing(contents))
		return ok
	}) {
		ref = b.packedRefs(strings.TrimSuffix(file, name) + "packed-refs")[name]
	}
	return ref.ID.String() + ref.Target
}

func (b *Bases) packedRefs(file string) map[string]gitstore.Ref {
	if b.packed == nil {
		b.packed = map[string]map[string]gitstore.Ref{}
	}
	if _, ok := b.packed[file]; !ok {
		withOpened(b.Host.Open, file, func(contents *io.SectionReader) bool {
			b.packed[file], _ = gitstore.ParsePackedRefs(contents) // git cannot use a damaged one either
			return true
		})
	}
	return b.packed[file]
}

// BranchName returns a name for a branch that takes a commit which was set aside.
func (t Tip) BranchName() string {
	name := strings.Map(func(r rune) rune {
		if r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r == '_' {
			return r
		}
		return '-'
	}, strings.TrimPrefix(strings.TrimPrefix(t.Ref, "refs/"), "heads/"))
	return strings.TrimLeft(fmt.Sprintf("%.100s-sandbox-%.7s", name, t.ID), "-")
}
