package exportfs

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/paths"
	"github.com/agentvm/agentvm/runtime/share/credentials"
	"github.com/agentvm/agentvm/runtime/share/held"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// heldEntryCost makes what is held for a project at most some 16,000 files.
const heldEntryCost = 16 << 10

func (fs *fileSystem) takeHeld(e *export) (err error) {
	q := &quota{Quota: Quota{Bytes: held.MaxBytes, Key: "the room for held changes"}}
	var mu sync.Mutex
	var last time.Time
	q.recount = func() bool {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(last) < time.Second {
			return false
		}
		var used int64
		err := e.held.Walk("", func(file string, _ held.State) {
			if st, err := statAt(e.held.FD(), held.Name(file)); err == nil {
				used += heldEntryCost + q.usage(&st)
			}
			used += e.held.NoteSize(file)
		})
		if last = time.Now(); err == nil {
			q.used.Store(used + fs.nodes.unnamedBytes(e))
		}
		return err == nil
	}
	e.heldQuota = q
	if e.heldPath, err = pathOf(e.held.FD()); err == nil && !q.recount() {
		err = errors.New("what is held cannot be read")
	}
	return err
}

// destine returns where a new file at the spot is to be made: there, or among those that are held.
func (s *spot) destine(verb string, kind uint16) (dir int, name string, err error) {
	if s.rules == nil {
		return s.dir, s.name, nil
	}
	if err := s.checkNew(verb, s.path, kind); err != nil {
		return -1, "", err
	}
	if _, err := s.stat(); !isAbsent(err) {
		return -1, "", cmp.Or(err, error(unix.EEXIST))
	}
	class := s.classify(kind)
	if s.state == held.Untouched && class.IsPlain() && !s.stagesNew(kind) {
		return s.dir, s.name, s.checkRepository(verb)
	}
	if class.Write == writeback.Refuse && class.Harmless == nil {
		return -1, "", s.refuseClass(verb, s.path, class)
	}
	if kind != unix.S_IFREG && kind != unix.S_IFLNK {
		return -1, "", unix.EPERM
	}
	s.state = held.Written
	return s.export.held.FD(), held.Name(s.path), s.prepareHeld(s.path, 0)
}

// prepareHeld makes room for a held file of some size.
func (r *rules) prepareHeld(file string, size int64) error {
	if !r.export.heldQuota.take(heldEntryCost + size) {
		return r.refuseHeld(file)
	}
	if err := r.export.held.Prepare(file); err != nil {
		return err
	}
	return r.beginState(file)
}

func (r *rules) refuseHeld(file string) error {
	return r.refuse(unix.EDQUOT, "write", file, "", "too much is held; run `agentvm review`")
}

func (r *rules) refuseClass(verb, file string, class writeback.Class) error {
	return r.refuse(unix.EPERM, verb, file, class.By, class.Reason)
}

// copyUp gives the guest its own version of the host's file, unless it has one. The guest's
// kernel must then look the name up again, which the returned ESTALE makes it do.
func (r *rules) copyUp(file string) error {
	r.export.holding.Lock()
	defer r.export.holding.Unlock()
	if r.export.held.State(file) != held.Untouched {
		return unix.ESTALE
	}
	dir, err := r.export.openBeneath(path.Dir(file))
	if err != nil {
		return unix.ESTALE
	}
	defer closeFD(dir)
	if err := r.copyToHeld(dir, path.Base(file), file, file); err != nil && !isAbsent(err) {
		return err
	}
	return unix.ESTALE
}

// copyToHeld makes what the guest sees of the host's file at source the held version of file.
func (r *rules) copyToHeld(dir int, name, source, file string) error {
	shown, err := r.screenAt(source).shownCopy(dir, name)
	if err != nil {
		return err
	}
	st, err := statAt(dir, name)
	if err == nil {
		err = r.prepareHeld(file, int64(st.Size))
	}
	if err != nil {
		return err
	}
	r.creditHeld(file)
	return r.copyEntry(dir, name, r.export.held.FD(), held.Name(file), shown)
}

// creditHeld gives back the room of a held file that is about to go.
func (r *rules) creditHeld(file string) {
	if st, err := statAt(r.export.held.FD(), held.Name(file)); err == nil {
		r.export.heldQuota.add(-heldEntryCost)
		r.fs.nodes.creditWhenGone(r.export, r.export.heldQuota, &st)
	}
}

func (r *rules) clearHeld(file string) error {
	r.noteRestored(file)
	r.creditHeld(file)
	r.export.heldQuota.add(-r.export.held.NoteSize(file))
	return r.export.held.Clear(file)
}

// copyEntry replaces a name, in one step, with a copy of a file or a link. An edit, if there is one, has the file's contents.
func (r *rules) copyEntry(fromDir int, from string, toDir int, to string, edit *credentials.Edit) error {
	st, err := statAt(fromDir, from)
	if err != nil {
		return err
	}
	// A file system without owners refuses, and loses nothing.
	own := func(dir int, name string) {
		_ = unix.Fchownat(dir, name, int(st.Uid), int(st.Gid), unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
	}
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: st.Mtime.Sec, Nsec: int64(st.Mtime.Nsec)}}
	if st.Mode&unix.S_IFMT == unix.S_IFLNK {
		target, err := readlink(fromDir, from)
		if err != nil {
			return err
		}
		return atomicfile.SymlinkAt(target, toDir, to, func(dir int, draft string) {
			own(dir, draft)
			_ = unix.UtimesNanoAt(dir, draft, times, unix.AT_SYMLINK_NOFOLLOW)
		})
	} else if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return unix.EPERM
	}
	source, err := editedContents(fromDir, from, edit)
	if err != nil {
		return err
	}
	defer source.close()
	draft, err := atomicfile.CreateAt(toDir, to, os.FileMode(st.Mode))
	if err != nil {
		return err
	}
	defer draft.Close()
	if _, err := io.Copy(draft, source.SectionReader); err != nil {
		return err
	}
	fd := int(draft.Fd())
	if edit != nil {
		r.export.screener.setMarks(fd, edit.Marks)
	}
	own(fd, "")
	_ = unix.UtimesNanoAt(unix.AT_FDCWD, paths.OfFD(fd), times, 0)
	return draft.Commit()
}

// settle decides on a held file that nothing is writing. One that is the same as the host's
// is dropped, and one that is harmless is given to the host. fs.layout must be held for writing.
func (r *rules) settle(file string) {
	tree, name := r.export.held, path.Base(file)
	st, err := statAt(tree.FD(), held.Name(file))
	isRemoval := isAbsent(err) && tree.HasNote(file)
	if err != nil && !isRemoval || r.guard == nil || r.fs.nodes.hasWriters(&st) {
		return
	}
	dir, err := r.export.openBeneath(path.Dir(file))
	if err != nil {
		return
	}
	defer closeFD(dir)
	s := spot{rules: r, location: location{parent: r.export.root, name: name}, dir: dir, path: file, state: tree.State(file)}
	if isRemoval {
		_ = s.remove() // it then stays held
	} else {
		s.settleWritten(&st)
	}
}

func (s spot) settleWritten(st *unix.Statx_t) {
	tree, class := s.export.held, s.classify(st.Mode)
	edit, err := s.merge(st)
	if err != nil {
		s.noteKept(s.path, err.Error())
		return
	}
	// What cannot be cleared stays held.
	switch {
	case class.Write == writeback.Discard:
		_ = s.fs.unlink(s, 0) // the host's is out of date, if it has one
		_ = s.clearHeld(s.path)
	case edit != nil && s.isUnchanged(edit, st) || edit == nil && isSame(s.dir, s.name, tree.FD(), held.Name(s.path)):
		_ = s.clearHeld(s.path)
	case s.mayLand(class, st, edit) && s.giveToHost(st, edit) == nil:
		s.afterLanding(class)
	case class.Write == writeback.Refuse:
		_ = s.refuseClass("write", s.path, class) // the guest has closed the file, and can be told nothing
		_ = s.clearHeld(s.path)
	default:
		if edit != nil && class.State != nil {
			// A review applies the held index as it is. If this fails, its report says that it is unchecked.
			_ = s.copyEntry(tree.FD(), held.Name(s.path), tree.FD(), held.Name(s.path), edit)
		}
		s.keepHeld("write", class)
	}
}

// mayLand reports whether the host may have the held file at the spot.
func (s spot) mayLand(class writeback.Class, st *unix.Statx_t, edit *credentials.Edit) bool {
	_, protected := s.find(s.protect, s.path)
	return !protected && !s.isDenied(s.path) && s.mayReplace() && !s.hasMovedOn(class) &&
		s.admitsEdit(class, &s, s.export.held.FD(), held.Name(s.path), st, edit) && s.unjudgedInRepository() == nil
}

// afterLanding judges the state that may have waited for a file.
func (s spot) afterLanding(class writeback.Class) {
	if class.State != nil && s.name != "index" {
		s.judgeState(false)
	}
}

// mayReplace reports whether the host's file at the spot, if it is a link, may go. Any other has the class of what replaces it.
func (s spot) mayReplace() bool {
	st, err := statAt(s.dir, s.name)
	return err != nil || st.Mode&unix.S_IFMT != unix.S_IFLNK || s.classify(st.Mode).IsPlain()
}

func (s spot) giveToHost(st *unix.Statx_t, edit *credentials.Edit) error {
	size := entryCost + s.export.heldQuota.usage(st)
	if edit != nil {
		size = max(size, entryCost+int64(len(edit.Text)))
	}
	if !s.export.quota.take(size) {
		return unix.EDQUOT
	}
	credit := s.fs.creditFor(s.export, s.dir, s.name)
	if err := s.journaledReplace("write", func() error { return s.copyEntry(s.export.held.FD(), held.Name(s.path), s.dir, s.name, edit) }); err != nil {
		s.export.quota.add(-size)
		return err
	}
	credit()
	return s.clearHeld(s.path)
}

func (r *rules) noteHeld(verb, file, by string) {
	// State is judged again and again without a request of the guest's.
	was := r.export.reported.Contains(file)
	if r.export.reported.Add(file, by); was && r.export.state.isJudging {
		return
	}
	r.fs.report(r.export, file, audit.Decision{Verdict: audit.Held, Request: verb, Rule: by})
}

// isSame compares two files or links by their modes and contents.
func isSame(dirA int, nameA string, dirB int, nameB string) bool {
	a, errA := statAt(dirA, nameA)
	b, errB := statAt(dirB, nameB)
	if errA != nil || errB != nil || a.Mode != b.Mode || a.Size != b.Size {
		return false
	}
	sum := func(dir int, name string) []byte {
		hash := sha256.New()
		target, _ := readlink(dir, name)
		file, err := openContents(dir, name)
		defer file.close()
		if _, copyErr := io.Copy(hash, file.SectionReader); errors.Join(err, copyErr) != nil {
			return []byte(rand.Text())
		}
		return hash.Sum([]byte(target))
	}
	return bytes.Equal(sum(dirA, nameA), sum(dirB, nameB))
}

// settleNode settles a held node, if it still has a name. fs.layout must not be held.
func (fs *fileSystem) settleNode(n *node, fd int) {
	r := n.export.rules.Load()
	if fs.judgeStateSoon(n.export); r == nil || !n.held {
		return
	}
	fs.layout.Lock()
	defer fs.layout.Unlock()
	if at, err := n.export.locate(n, fd); err == nil && !at.unlinked {
		r.settle(at.path)
	}
}

// isImmutable reports whether a node is a file such as a git object, whose contents cannot change and whose mode means nothing.
func (n *node) isImmutable(fd int) bool {
	r := n.export.rules.Load()
	if r == nil {
		return false
	}
	at, err := n.export.locate(n, fd)
	return err == nil && r.guard.Classify(at.path, kindOf(n.kind)).Write == writeback.Refuse
}

// admitChange fails unless a node may be changed as it is. With contents set, that is a change that can be held.
func (n *node) admitChange(fd int, verb string, contents bool) error {
	r := n.export.rules.Load()
	if r == nil {
		return nil
	}
	at, err := r.checkNode(n, fd, verb, r.checkChange)
	if err == nil && !n.held && n.kind == unix.S_IFREG {
		err = r.screenAt(at.path).admitChange(fd, verb, contents)
	}
	if err != nil || !contents || n.held && !at.unlinked || r.guard == nil {
		return err
	}
	if class := r.guard.Classify(at.path, kindOf(n.kind)); !n.held && class.IsPlain() {
		return nil
	} else if !n.held && class.Write == writeback.Refuse {
		return r.refuseClass(verb, at.path, class)
	}
	// What is held and has no name any more is the guest's own, if that has it open.
	if n.held && r.fs.nodes.isWritten(n) {
		return nil
	}
	return r.copyUp(at.path)
}
