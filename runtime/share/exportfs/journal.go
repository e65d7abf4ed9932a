package exportfs

import (
	"cmp"
	"errors"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/paths"
	"github.com/agentvm/agentvm/runtime/share/held"
)

// Every system call that changes a host's file in a volume runs inside one of this file's functions, which put it in
// the undo journal. They take the journal's locks, after all others. The change must not call them again.

// Undo has an export's changes kept in the server's journal.
type Undo struct {
	// Volume is the index of HostPath among the journal's mounts.
	Volume   int
	HostPath string
}

// KeepJournal gives the server what [journal.NewRecorder] takes, once.
func (s *Server) KeepJournal(segments, marks *os.File, limit int64) {
	s.session.Lock()
	defer s.session.Unlock()
	s.fs.recorder, s.fs.undoLimit = journal.NewRecorder(segments, marks, limit), policy.Size(limit)
}

func (fs *fileSystem) startJournal(e *export, top int) error {
	switch {
	case e.Undo == nil:
	case fs.recorder == nil:
		return errors.New("the file server has no undo journal")
	default:
		e.journal = fs.recorder.Volume(e.Undo.Volume, e.Undo.HostPath, top)
	}
	return nil
}

// syncJournal keeps a change that the guest has synced from outlasting its record in a power failure.
func (fs *fileSystem) syncJournal(e *export) error {
	if e.journal == nil {
		return nil
	}
	return fs.recorder.Sync()
}

// overwrites describes a change to a file's contents.
func overwrites(span journal.Span) journal.Edit { return journal.Edit{Contents: true, Destroys: span} }

// allocates describes a call of fallocate.
func allocates(mode uint32, offset, length int64) journal.Edit {
	switch mode &^ unix.FALLOC_FL_KEEP_SIZE {
	case 0:
		return overwrites(journal.Appended)
	case unix.FALLOC_FL_PUNCH_HOLE, unix.FALLOC_FL_ZERO_RANGE:
		return overwrites(journal.Range(offset, length))
	}
	return overwrites(journal.From(offset)) // the other modes shift the rest
}

// journaled runs a change to a node's file in place.
func (n *node) journaled(fd int, edit journal.Edit, change func() error) error {
	e := n.export
	if e.journal == nil || n.held {
		return change()
	}
	return e.reportRefusal("write", e.journal.Change(fd, n.inode, edit, func() string {
		if at, err := e.locate(n, fd); err == nil && !at.unlinked {
			return cmp.Or(at.path, "/")
		}
		return ""
	}, change))
}

// chmod changes a node's mode.
func (n *node) chmod(fd int, mode uint32) error {
	return n.journaled(fd, journal.Edit{}, func() error { return unix.Chmod(paths.OfFD(fd), mode) })
}

// volume is nil for a spot whose changes are not kept. An export with a journal has rules.
func (s spot) volume() *journal.Volume {
	if s.rules == nil {
		return nil
	}
	return s.export.journal
}

func (s spot) entry() journal.Entry { return journal.Entry{Dir: s.dir, Name: s.name, Path: s.path} }

// journaledCreate runs a change that makes an entry at the spot, or among the held files if that is its state.
func (s spot) journaledCreate(change func() error) error {
	if s.volume() == nil || s.state == held.Written {
		return change()
	}
	return s.export.reportRefusal("create", s.volume().Create(s.entry(), change))
}

// journaledReplace runs a change that removes the host's entry at the spot, or puts a new file there.
func (s spot) journaledReplace(verb string, change func() error) error {
	if s.volume() == nil {
		return change()
	}
	return s.export.reportRefusal(verb, s.volume().Replace(s.entry(), change))
}

// journaledReplace is that of a spot, for a path.
func (e *export) journaledReplace(file string, change func() error) error {
	if e.journal == nil {
		return change()
	}
	dir, err := e.openBeneath(path.Dir(file))
	if err != nil {
		return err
	}
	defer closeFD(dir)
	return e.reportRefusal("write", e.journal.Replace(journal.Entry{Dir: dir, Name: path.Base(file), Path: file}, change))
}

// journaledRename runs the host's rename or exchange.
func journaledRename(from, to spot, change func() error) error {
	if from.volume() == nil {
		return change()
	}
	return from.export.reportRefusal("rename", from.volume().Rename(from.entry(), to.entry(), change))
}

// reportRefusal puts a refusal of the journal's on record, and returns the error that the guest gets.
func (e *export) reportRefusal(verb string, err error) error {
	refusal, ok := errors.AsType[*journal.Refusal](err)
	if !ok {
		return err
	}
	r, file := e.rules.Load(), strings.TrimSuffix(refusal.Path, "/")
	switch {
	case errors.Is(err, journal.ErrLimit):
		return r.refuse(unix.EDQUOT, verb, file, policy.KeyUndo.Path,
			"that could not be undone, since the run has reached the undo journal's limit of "+r.fs.undoLimit.String()+"; raise it with --undo")
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return r.refuse(unix.ENOSPC, verb, file, policy.KeyUndo.Path,
			"that could not be undone, since the undo journal's disk is full; free some space, or run with --undo off")
	}
	errno, _ := errors.AsType[unix.Errno](err)
	return r.refuse(cmp.Or(errno, unix.EIO), verb, file, policy.KeyUndo.Path, "that could not be undone: "+refusal.Cause.Error())
}
