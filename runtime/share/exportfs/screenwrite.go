package exportfs

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/share/credentials"
	"github.com/agentvm/agentvm/runtime/share/held"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// The guest edits a file that has credentials as a held copy with placeholders. When it closes that, the real
// values are put back and the result replaces the host's file in one step. If that would lose one, the copy stays held.

// stages reports whether a new file of some type is made among the held ones first.
func (s screen) stages(kind uint16) bool {
	return s.rule.Writes == credentials.Staged && (kind == unix.S_IFREG || kind == unix.S_IFLNK && s.rule.Format.IsMasked())
}

// stagesNew is stages for a spot that has no file.
func (s spot) stagesNew(kind uint16) bool { return s.export.held != nil && s.screen().stages(kind) }

// admitChange fails unless the host's file may be changed as it is.
func (s screen) admitChange(fd int, verb string, contents bool) error {
	view := s.inspect(fd)
	switch err := s.check(verb, view); {
	case err != nil || !contents || s.rule.IsZero():
		return err
	case s.rule.Writes == credentials.AtCreation && verb == "write":
		return unix.EACCES
	case !view.Hides() && !s.stages(unix.S_IFREG):
		return nil
	case s.export.held == nil:
		return unix.EPERM
	}
	return s.copyUp(s.file)
}

// admitWrite is for a handle on the host's own file, in which the host may have put a credential since it was opened.
func (s screen) admitWrite(fd int) error {
	if s.inspect(fd).Hides() {
		return s.refuse(unix.EACCES, "write", s.file, policy.KeyHideCredentials.Path, "the host has put a credential in the file since it was opened")
	}
	return nil
}

// marksAfter returns the marks that a file is to have after a write, which is at its end if offset is -1.
// They are not made from the file afterwards, when it could have the host's bytes too.
func (s screen) marksAfter(fd int, offset int64, pages [][]byte, length int) credentials.Marks {
	if s.rule.IsZero() {
		return nil
	}
	st, err := statFD(fd)
	if offset == -1 {
		offset = int64(st.Size)
	}
	if err != nil || offset < 0 || offset > int64(st.Size) || !s.fits(&st) || offset+int64(length) > s.rule.MaxSize {
		return nil
	}
	view, err := s.load(fd, &st)
	if err != nil || view.Hides() || offset > int64(len(view.Text)) {
		return nil
	}
	end := min(int(offset)+length, len(view.Text))
	return s.export.screener.MarksFor(s.rule, view.Text[:offset]+string(bytes.Join(pages, nil))+view.Text[end:])
}

// checkCredential refuses to change or remove a spot at which the guest has a denied file of the host's.
func (s spot) checkCredential(verb string) error {
	if s.state != held.Untouched {
		return nil
	}
	if slices.ContainsFunc(s.export.screener.TargetsOf(s.path), s.hidesAt) && (hostView{s.fs}).Kind(s.export.HostPath+s.path) == writeback.Link {
		return s.refuse(unix.EACCES, verb, s.path, policy.KeyHideCredentials.Path, "without the link, the credentials that it leads to would not be hidden")
	}
	return s.screen().check(verb, s.onHost())
}

// hidesAt takes a path on the host.
func (r *rules) hidesAt(file string) bool { return hostView{r.fs}.Hides(file, "") }

// mustCopy reports whether a file must go from one spot to another as a copy. Its inode could otherwise
// take a credential to a name that is not judged, or bring the guest's open handles to one that is.
func mustCopy(from, to spot, st *unix.Statx_t) bool {
	guarded := from.screen().rule.IsGuarded() || to.screen().rule.IsGuarded()
	return isRegular(st) && guarded || to.screen().stages(st.Mode&unix.S_IFMT) || to.onHost().Hides()
}

// keepReadable marks a file that the guest can read, before it is renamed to where it would be denied.
func keepReadable(from, to spot) {
	s := to.screen()
	if s.rule.IsZero() || !from.screen().rule.IsZero() {
		return
	}
	fd, st, err := from.open()
	if err != nil {
		return
	}
	defer closeFD(fd)
	if isRegular(&st) && s.fits(&st) && int64(st.Size) >= s.rule.MinSize {
		text, _ := readText(fd, int64(st.Size)) // it then gets no marks
		s.export.screener.setMarks(fd, s.export.screener.MarksFor(s.rule, text))
	}
}

// checkCredentialLink is for a hard link to a node, whose path is from.
func (s spot) checkCredentialLink(n *node, fd int, from string) error {
	source := s.screenAt(from)
	if err := source.check("link", source.inspect(fd)); err != nil {
		return err
	}
	if n.kind == unix.S_IFREG && (source.rule.IsGuarded() || s.screen().rule.IsGuarded()) || s.screen().stages(n.kind) {
		return errCopy
	}
	return nil
}

// checkCredentialMove fails if renaming a directory would change how a file in it is judged, unless
// that file hides nothing and the guest has no other way to its inode.
func checkCredentialMove(from, to spot) error {
	if slices.ContainsFunc(from.export.screener.LinkedBelow(from.path), from.hidesAt) {
		return errCopy
	}
	if err := checkStagedMove(from, to); err != nil || !from.export.screener.MoveMatters(from.path, to.path) {
		return err
	}
	return from.walk(func(file string, dir int, name string, st *unix.Statx_t) error {
		before, after := from.screenAt(from.path+file), to.screenAt(to.path+file)
		if before.rule == after.rule {
			return nil
		}
		view := before.inspectAt(dir, name)
		if err := before.check("rename", view); err != nil {
			return err
		}
		isLink := st.Mode&unix.S_IFMT == unix.S_IFLNK
		if view.Hides() || isLink && after.stages(unix.S_IFLNK) || after.rule.IsGuarded() && isRegular(st) && (st.Nlink > 1 || from.fs.handles.isOpen(st)) {
			return errCopy
		}
		return nil
	})
}

// shownCopy returns what a copy of the host's file must hold, or nil if that is the file's own bytes.
func (s screen) shownCopy(dir int, name string) (*credentials.Edit, error) {
	if s.rule.IsZero() {
		return nil, nil
	}
	fd, st, err := openChild(dir, name)
	if err != nil {
		return nil, err
	}
	defer closeFD(fd)
	if !isRegular(&st) {
		return nil, nil
	}
	view, err := s.load(fd, &st)
	if err := cmp.Or(err, s.check("read", view)); err != nil || !s.fits(&st) {
		return nil, err
	}
	s.noteHidden(view)
	return &credentials.Edit{Text: view.Text}, nil
}

var errReplacesCredentials = errors.New("it would replace a file that has credentials")

// merge returns the held file at a spot with the real values, or nil if it is to reach the host as it is.
// It fails for a change that must wait for review.
func (s spot) merge(st *unix.Statx_t) (*credentials.Edit, error) {
	judge, tree := s.screen(), s.export.held
	if isRegular(st) && s.guard.IsIndex(s.path) {
		return s.unstage()
	}
	if judge.rule.IsZero() {
		return nil, nil
	}
	old := s.onHost()
	if !isRegular(st) || !judge.fits(st) {
		if old.IsPrecious() {
			return nil, errReplacesCredentials
		}
		if isRegular(st) && credentials.Oversized(judge.rule, "").Hides() {
			return nil, errors.New("it is too large to search for credentials")
		}
		return nil, s.checkSymlink(st)
	}
	text, err := readHeld(tree, s.path, judge.rule)
	if err != nil {
		return nil, err
	}
	if err := s.export.screener.CheckLayer(s.path, old, text); err != nil {
		return nil, err
	}
	edit, err := s.export.screener.Merge(judge.rule, old, text)
	return &edit, err
}

func readHeld(tree *held.Tree, file string, rule credentials.Rule) (string, error) {
	c, err := openContents(tree.FD(), held.Name(file))
	if err != nil {
		return "", err
	}
	defer c.close()
	text, err := io.ReadAll(io.LimitReader(c, rule.MaxSize+1))
	return string(text), err
}

// checkSymlink keeps the guest from leading the credentials that the user will write in .env to a file that is not masked.
func (s spot) checkSymlink(st *unix.Statx_t) error {
	if isRegular(st) || !s.screen().stages(unix.S_IFLNK) {
		return nil
	}
	target, err := readlink(s.export.held.FD(), held.Name(s.path))
	if err != nil {
		return err
	}
	top := s.export.HostPath
	if !path.IsAbs(target) {
		target = top + path.Dir(s.path) + "/" + target
	}
	if inside, ok := strings.CutPrefix(writeback.Resolve(hostView{s.fs}, target), top+"/"); !ok || s.screenAt("/"+inside).rule != s.screen().rule {
		return errors.New("it is a link to a file in which credentials would not be hidden")
	}
	return nil
}

// isUnchanged reports whether an edit leaves the host's file as it is.
func (s spot) isUnchanged(edit *credentials.Edit, st *unix.Statx_t) bool {
	old, err := statAt(s.dir, s.name)
	return err == nil && old.Mode == st.Mode && old.Size == uint64(len(edit.Text)) && edit.Unchanged
}

func (r *rules) noteKept(file, reason string) {
	r.export.reported.Add(file, policy.KeyHideCredentials.Path)
	r.fs.report(r.export, file, audit.Decision{Verdict: audit.Held, Request: "write", Rule: policy.KeyHideCredentials.Path, Reason: reason})
}

// noteRestored takes back the record of a held change. Git and editors remove a file before they write it again.
func (r *rules) noteRestored(file string) {
	if by, was := r.export.reported.Peek(file); was && r.export.reported.Remove(file) {
		r.fs.report(r.export, file, audit.Decision{Verdict: audit.Allowed, Request: "write", Rule: by, Reason: "the change is no longer held"})
	}
}

// scrubHeld hides the real values in the held copies that were made while they were not hidden.
func (r *rules) scrubHeld() error {
	if r == nil || !r.export.HideCredentials {
		return nil
	}
	var failure error
	err := r.export.held.Walk("", func(file string, state held.State) {
		if s := r.screenAt(file); state == held.Written && s.rule.Format.IsMasked() && failure == nil {
			if failure = s.scrub(); failure != nil {
				failure = fmt.Errorf("hide the credentials in the held change to %q: %w; apply or drop it with `agentvm review`", file, failure)
			}
		}
	})
	return cmp.Or(failure, err)
}

func (s screen) scrub() error {
	fd, err := s.export.openBeneath(s.file)
	if err != nil {
		return nil // the host has no such file, and so no values
	}
	defer closeFD(fd)
	tree := s.export.held
	text, err := readHeld(tree, s.file, s.rule)
	if scrubbed := s.inspect(fd).Scrub(text); err == nil && scrubbed != text && int64(len(text)) <= s.rule.MaxSize {
		return s.copyEntry(tree.FD(), held.Name(s.file), tree.FD(), held.Name(s.file), &credentials.Edit{Text: scrubbed})
	}
	return err
}
