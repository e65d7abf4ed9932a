package credentials

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// Volume judges the files of one mounted directory. Its methods take paths in that, which start with /, and are safe for concurrent use.
type Volume struct {
	// top is the directory's path on the host, and destination in the container.
	top, destination string
	// Each entry of filesystem.reveal is taken for a variable's name, and for a pattern.
	revealedNames []string
	revealedFiles *policy.PathSet
	indexes       *indexes
	links         *Links
}

// NewVolume returns one that knows only its own links. It takes the values of filesystem.reveal.
func NewVolume(host Host, top, destination string, reveal []string) *Volume {
	return new(Links).NewVolume(host, top, destination, reveal)
}

// NewVolume returns one whose links can lead into the others that l has made.
func (l *Links) NewVolume(host Host, top, destination string, reveal []string) *Volume {
	var patterns []string
	for _, entry := range reveal {
		patterns = append(patterns, policy.RevealPattern(entry, destination))
	}
	top = strings.TrimSuffix(top, "/")
	v := &Volume{top: top, destination: destination, revealedNames: reveal, revealedFiles: policy.PathSetOf(patterns), links: l}
	v.indexes = newIndexes(host, top, func(file string) bool { return !v.Rule(file).IsZero() }, l)
	l.mounts.Store(destination, top)
	return v
}

// Rule returns that of a path. A nil volume has none.
func (v *Volume) Rule(file string) Rule {
	if v == nil {
		return Rule{}
	}
	rule, linked := v.linkedRule(file)
	if !linked {
		rule = RuleFor(v.top, file)
	}
	if !rule.IsZero() && v.isRevealedFile(file) {
		return Rule{}
	}
	return rule
}

func (v *Volume) isRevealedFile(file string) (revealed bool) {
	if !v.revealedFiles.IsEmpty() {
		_, revealed = v.revealedFiles.Find(v.destination, v.destination+file)
	}
	return revealed
}

// MoveMatters reports whether renaming a directory can change the rule of any file in it.
func (v *Volume) MoveMatters(from, to string) bool {
	if v == nil {
		return false
	}
	from, to = from+"/", to+"/"
	inDependency := func(dir string) bool { return policy.InDependencies(fold(dir)) }
	switch {
	case !v.revealedFiles.IsEmpty() && !v.revealedFiles.Alike(v.destination, v.destination+from, v.destination+to):
		return true
	case inGitDir(fold(v.top+from)) || inGitDir(fold(v.top+to)), v.links.hasAliasAbove(v.top+from) || v.links.hasAliasAbove(v.top+to):
		return true
	case inDependency(from) || inDependency(to):
		return inDependency(from) != inDependency(to)
	}
	return slices.ContainsFunc([]string{from, to}, func(dir string) bool {
		return nameSteersRules(path.Clean(dir)) || inCredentialDir(v.top, fold(dir))
	})
}

func (v *Volume) isRevealed(s secret) bool { return slices.Contains(v.revealedNames, s.name) }

// View returns what the guest gets of a file. marks is called only for one that has credentials.
func (v *Volume) View(file string, rule Rule, text string, marks func() Marks) View {
	view := newView(rule, text, v.isRevealed)
	if _, linked := v.linkedRule(file); linked && !RuleFor(v.top, file).IsZero() {
		// A link never shows what the file's own name denies.
		if own := newView(RuleFor(v.top, file), text, v.isRevealed); own.Denied != "" {
			view = own
		}
	}
	if !view.Hides() {
		return view
	}
	written := marks()
	if written.has(fileMark(text)) || v.indexes.tracks(file, text) {
		return View{Text: text, rule: rule, real: text}
	}
	if len(written) > 0 && view.Denied == "" {
		view.hidden = slices.DeleteFunc(view.hidden, func(s secret) bool { return written.has(s.mark()) })
		view.Text = mask(text, view.hidden)
	}
	return view
}

// Edit is what the host gets of a guest's version of a file.
type Edit struct {
	Text  string
	Marks Marks
	// Unchanged is set if the host's file has that text already.
	Unchanged bool
}

// Merge returns the guest's version of a file with the hidden values put back. If it fails, the change must wait for review.
func (v *Volume) Merge(rule Rule, old View, edited string) (Edit, error) {
	old.rule = rule // the view of a file that is absent has none
	if old.Denied != "" {
		return Edit{}, fmt.Errorf("the host's file is %s", old.Denied)
	}
	r, err := old.restore(edited)
	if err != nil {
		return Edit{}, err
	}
	if len(r.lost) > 0 && old.IsPrecious() {
		return Edit{}, fmt.Errorf("it would lose the real value of %s", strings.Join(namesOf(r.lost), ", "))
	}
	if err := old.checkServers(edited, r.text); err != nil {
		return Edit{}, err
	}
	after := newView(old.rule, r.text, v.isRevealed)
	written := slices.DeleteFunc(slices.Clone(after.hidden), func(s secret) bool { return r.starts[s.start] })
	if len(after.hidden)-len(written) != len(r.starts) {
		return Edit{}, errUnplaced
	}
	edit := Edit{Text: r.text, Unchanged: r.text == old.real}
	if after.Hides() && len(r.starts) == 0 && !v.revealsAnyOf(old.rule, r.text) {
		edit.Marks = fileMark(r.text)
	}
	for _, s := range written {
		if len(edit.Marks) < MaxMarksBytes {
			edit.Marks = append(edit.Marks, s.mark()...)
		}
	}
	return edit, nil
}

// revealsAnyOf is true of a text with a value that must be hidden again once the user no longer reveals it.
func (v *Volume) revealsAnyOf(rule Rule, text string) bool {
	return len(v.revealedNames) > 0 && slices.ContainsFunc(secretsIn(rule.Format, text), v.isRevealed)
}

// MarksFor returns the marks of a text that the guest knows all of.
func (v *Volume) MarksFor(rule Rule, text string) Marks {
	edit, _ := v.Merge(rule, View{}, text) // with nothing hidden, nothing can be lost
	return edit.Marks
}

// Scrub hides the view's values in a copy of the file that was made by a sandbox that could read them.
func (v View) Scrub(copied string) string {
	hidden := map[string]string{}
	for _, s := range v.hidden {
		hidden[string(s.mark())] = s.placeholder
	}
	var found []secret
	for _, s := range secretsIn(v.rule.Format, copied) {
		if placeholder, ok := hidden[string(s.mark())]; ok {
			s.placeholder = placeholder
			found = append(found, s)
		}
	}
	return mask(copied, found)
}
