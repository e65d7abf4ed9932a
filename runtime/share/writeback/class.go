package writeback

import "io"

// Treatment is what becomes of a change that is not harmless.
type Treatment uint8

// The treatments.
const (
	// Hold gives the guest its own version of the file until the user has reviewed it.
	Hold Treatment = iota
	// Refuse fails the request.
	Refuse
	// Discard reports success, and the host gets nothing of the change.
	Discard
	// Pass lets the change through.
	Pass
)

// Class says how a change to a file is treated. The zero value lets it through.
type Class struct {
	// By is the protection or the pattern that covers the file.
	By string
	// Harmless, if it is set, lets through the changes that it reports true for. A file that is absent is empty.
	Harmless func(before, after *io.SectionReader) bool
	// Write treats the other changes, and Reason says why one is refused.
	Write  Treatment
	Reason string
	// Removal treats the file's removal. With Hold, that counts as a change to an empty file.
	Removal Treatment
	// State is set for a file that is held together with others of its repository, such as a ref or the index.
	State *State
	// isConditional is set if the file is protected by what it or another file holds, and not by its name.
	// The guest can have written the same path in another worktree before it was protected there.
	isConditional bool
	// keepsIf, if it is set and reports true, makes Removal count as Discard. It is too slow to call for each write.
	keepsIf func() bool
}

// OnRemoval returns how the file's removal is treated now.
func (c Class) OnRemoval() Treatment {
	if c.keepsIf != nil && c.keepsIf() {
		return Discard
	}
	return c.Removal
}

// State describes a file that is part of a repository's state.
type State struct {
	// Name is the file's path in the repository's common git directory.
	Name string
	// Private is set if the user needs none of it, as with a remote-tracking branch. It is then held without a review.
	Private bool
	// Explain says why a change is not harmless.
	Explain func(before, after *io.SectionReader) Report
}

// IsPlain reports whether nothing covers the file.
func (c Class) IsPlain() bool { return c.By == "" }

// stricter returns a class that lets through only what both do.
func stricter(a, b Class) Class {
	switch {
	case a.IsPlain():
		return b
	case b.IsPlain():
		return a
	}
	// A file that is two things at once is neither alone, so the user reviews it as a file.
	both := Class{By: a.By, isConditional: a.isConditional || b.isConditional}
	if a.Write == Refuse || b.Write == Refuse {
		both.Write, both.Reason = Refuse, a.Reason+b.Reason
	}
	if a.Removal == Refuse || b.Removal == Refuse {
		both.Removal = Refuse
	}
	if a.Harmless != nil && b.Harmless != nil {
		both.Harmless = func(before, after *io.SectionReader) bool {
			return a.Harmless(before, after) && b.Harmless(before, after)
		}
	}
	return both
}
