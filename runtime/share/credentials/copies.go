package credentials

import (
	"crypto/sha256"
	"slices"
	"syscall"
)

// A hard link to a file with hidden credentials, or a copy of one, has them under a name that has no rule.
// Such a file is found by what it has in common with its original, and then gets the original's rule.

// Originals is what tells the copies of the hidden files in some volumes. It holds digests, and no values. The zero value is empty.
type Originals struct {
	inodes map[Inode]Rule
	// digests are those of long hidden values, and of whole files that are denied.
	digests map[[sha256.Size]byte]Rule
}

// Inode tells a file's hard links from other files.
type Inode struct{ Device, Number uint64 }

const (
	// minCopied is the length from which a value counts. A guest could guess a shorter one, by writing files and seeing which are masked.
	minCopied = 16
	// maxOriginals bounds the files that one search reads in a volume, nearest to its top first, and maxDigests what is kept of them.
	maxOriginals, maxDigests = 1024, 1 << 14
)

// isOriginal reports whether copies of a file are looked for.
func (v *Volume) isOriginal(file string) bool {
	rule := v.Rule(file)
	return rule.Writes == Staged && rule.Format != GitConfig
}

// Add reads a file of a volume, if it is small enough for a copy to be sniffed whole.
func (o *Originals) Add(v *Volume, file string) {
	opened, err := v.indexes.host.Open(v.top + file)
	if err != nil {
		return // a guest cannot read it either
	}
	defer opened.Close()
	info, err := opened.Stat()
	if err != nil || info.Size() > SniffBytes || len(o.digests) >= maxDigests {
		return
	}
	rule := v.Rule(file)
	view, err := v.viewOf(opened, file, rule)
	if err != nil || !view.Hides() {
		return
	}
	if o.inodes == nil {
		o.inodes, o.digests = map[Inode]Rule{}, map[[sha256.Size]byte]Rule{}
	}
	if st, ok := info.Sys().(*syscall.Stat_t); ok && st.Nlink > 1 {
		o.inodes[Inode{st.Dev, st.Ino}] = rule
	}
	for _, s := range view.hidden {
		if len(s.value) >= minCopied {
			o.digests[sha256.Sum256([]byte(s.value))] = envRule
		}
	}
	if (view.Denied != "" || view.hasLongValue()) && len(view.real) >= minCopied {
		o.digests[sha256.Sum256([]byte(view.real))] = rule
	}
}

func (v View) hasLongValue() bool {
	return slices.ContainsFunc(v.hidden, func(s secret) bool { return len(s.value) >= minCopied })
}

// NoteCopy gives a file the rule of its original, if it has one. Besides an exact copy, that is
// a list of variables with one of the hidden values. Code or a log that has one is left alone.
func (o *Originals) NoteCopy(v *Volume, file string, inode Inode, text string) {
	if o == nil || len(o.digests)+len(o.inodes) == 0 || v.isRevealedFile(file) {
		return
	}
	rule := o.inodes[inode].and(o.digests[sha256.Sum256([]byte(text))])
	if rule.IsZero() {
		view := newView(envRule, text, func(s secret) bool { return o.digests[sha256.Sum256([]byte(s.value))].IsZero() })
		if len(view.hidden) > 0 && routesOf(view.Text)[""] == nil {
			rule = envRule
		}
	}
	if rule.replaces(v.Rule(file)) {
		v.links.add(nil, v.top+file, rule, "")
	}
}
