package restore

import (
	"cmp"
	"strings"

	"github.com/agentvm/agentvm/internal/journal"
)

// isEdited reports whether the run changed a version's inode in place.
func isEdited(v *journal.Version) bool {
	return v.Wrote || v.Unsettled || v.Modified != v.Left.Modified || !sameAttributes(v.State, v.Left)
}

// unnamedLinks returns a change without a path for each inode that has names which the run does not, if any of its versions is selected.
func (t *Tree) unnamedLinks(selects func(*journal.Version) bool) map[journal.ID]*journal.Change {
	known, selected := map[journal.ID]uint32{}, map[journal.ID]bool{}
	for _, c := range t.ByPath {
		if c.Original != nil {
			known[c.Original.ID]++
		}
	}
	for _, v := range t.Versions {
		if !t.searched[v.ID] && selects(v) {
			selected[v.ID] = true
		}
	}
	wanted := map[journal.ID]*journal.Change{}
	for _, v := range t.Versions {
		if c := wanted[v.ID]; c != nil {
			c.Earlier, c.Result, c.Interleaved = v, v, true
		} else if selected[v.ID] && !v.IsDir() && v.Links > known[v.ID] && (v.Links > 1 || v.LastPath == "") && !v.IsNew() {
			wanted[v.ID], t.searched[v.ID] = &journal.Change{Original: v, Earlier: v, Result: v}, true
		}
	}
	return wanted
}

// findOtherNames adds the paths of hard links that the sandbox never named. A change through one name is a change to all.
// The search ends when it has seen every name.
func (t *Tree) findOtherNames(selects func(*journal.Version) bool) {
	wanted, seen := t.unnamedLinks(selects), map[journal.ID]uint32{}
	missing := len(wanted)
	for _, a := range t.anchors {
		if outer, err := t.anchorOf(a.Path); missing == 0 || err != nil || outer != a || a.IsFile {
			continue
		}
		t.walkUntil(a.Path, func() bool { return missing == 0 }, func(file string, s journal.State) bool {
			c := wanted[s.ID]
			if c != nil {
				if seen[s.ID]++; seen[s.ID] == s.Links && s.Links >= c.Original.Links {
					missing--
				}
			}
			for id := range t.Originals(s) {
				c = cmp.Or(c, wanted[id])
			}
			if c != nil && t.ByPath[file] == nil {
				t.ByPath[file] = new(*c)
				t.ByPath[file].Path, t.names[c.Result] = file, append(t.names[c.Result], file)
			}
			return s.IsDir() && !journal.AlwaysLeftOut(strings.TrimPrefix(file, a.Path)+"/")
		})
	}
}
