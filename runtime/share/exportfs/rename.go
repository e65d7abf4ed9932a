package exportfs

import (
	"cmp"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/share/held"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// errCopy makes mv, and the libraries that do as it does, copy and remove. Each file is then judged by itself.
const errCopy = unix.EXDEV

func (fs *fileSystem) Rename(_ <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	// RENAME_WHITEOUT would leave a device node.
	if checkName(oldName) != nil || checkName(newName) != nil || in.Flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0 {
		return fuse.EINVAL
	}
	return fs.change(in.NodeId, func(oldDir *node, oldFD int) error {
		return fs.within(oldDir, in.Newdir, func(newDir *node, newFD int) (err error) {
			if err := fs.remakeIfGone(newDir, newFD); err != nil {
				return err
			}
			defer fs.lockLayout(oldDir.export)()
			defer func() {
				if err == nil {
					fs.nodes.vacated(oldDir, oldName)
					fs.nodes.vacated(newDir, newName)
				}
			}()
			from, fromErr := spotAt(oldDir, oldFD, oldName)
			to, err := spotAt(newDir, newFD, newName)
			if err := cmp.Or(fromErr, err); err != nil {
				return err
			}
			if err := fs.unmarkBeforeRename(from, to); err != nil {
				return err
			}
			if from.rules == nil || to.rules == nil {
				return fs.rename(from, to, in.Flags)
			}
			if oldDir.export.screener.MoveMatters(from.path, to.path) {
				fs.screening.Lock()
				defer fs.screening.Unlock()
			}
			return renameUnderRules(from, to, in.Flags)
		})
	})
}

// rename renames on the host.
func (fs *fileSystem) rename(from, to spot, flags uint32) error {
	credit := func() {}
	if flags&unix.RENAME_EXCHANGE == 0 && from.parent.export.quota != nil {
		// Renaming a file to a name that it has already removes nothing.
		a, _ := statAt(from.dir, from.name)
		if b, err := statAt(to.dir, to.name); err == nil && identityOf(&a) != identityOf(&b) {
			credit = fs.creditFor(to.parent.export, to.dir, to.name)
		}
	}
	fs.nodes.moves.Lock()
	defer fs.nodes.moves.Unlock()
	if err := journaledRename(from, to, func() error { return unix.Renameat2(from.dir, from.name, to.dir, to.name, uint(flags)) }); err != nil {
		return err
	}
	credit()
	fs.nodes.moved(to.location, to.dir)
	if flags&unix.RENAME_EXCHANGE != 0 {
		fs.nodes.moved(from.location, from.dir)
	}
	return nil
}

func renameUnderRules(from, to spot, flags uint32) error {
	st, err := from.stat()
	if err != nil || from.path == to.path {
		return err
	}
	target, targetErr := to.stat()
	isDir := st.Mode&unix.S_IFMT == unix.S_IFDIR
	switch {
	case flags&unix.RENAME_EXCHANGE != 0:
		if targetErr != nil {
			return targetErr
		}
		return exchange(from, to, &st, &target, flags)
	case targetErr == nil && flags&unix.RENAME_NOREPLACE != 0:
		return unix.EEXIST
	case targetErr == nil && isDir != (target.Mode&unix.S_IFMT == unix.S_IFDIR):
		return map[bool]error{true: unix.ENOTDIR, false: unix.EISDIR}[isDir]
	}
	if err := checkRename(from, to, &st); err != nil {
		return err
	}
	if isDir {
		return renameDir(from, to, flags)
	}
	return renameFile(from, to, &st, flags)
}

func checkRename(from, to spot, st *unix.Statx_t) error {
	if err := from.checkChange("rename", from.path); err != nil {
		return err
	}
	if err := to.checkNew("rename", to.path, st.Mode&unix.S_IFMT); err != nil {
		return err
	}
	if err := cmp.Or(from.checkCredential("rename"), to.checkCredential("rename")); err != nil {
		return err
	}
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		if err := from.checkMove(from, to); err != nil {
			return err
		}
		if err := checkCredentialMove(from, to); err != nil {
			return err
		}
	}
	return to.checkRepository("rename")
}

// exchange is only for what nothing holds, either way round.
func exchange(a, b spot, stA, stB *unix.Statx_t, flags uint32) error {
	if err := cmp.Or(checkRename(a, b, stA), checkRename(b, a, stB)); err != nil {
		return err
	}
	if mustCopy(a, b, stA) || mustCopy(b, a, stB) {
		return unix.EINVAL
	}
	for _, s := range []spot{a, b} {
		if s.state != held.Untouched || s.export.held.HasBelow(s.path) || !s.classify(stA.Mode).IsPlain() || !s.classify(stB.Mode).IsPlain() {
			return unix.EINVAL
		}
	}
	if (stA.Mode&unix.S_IFMT == unix.S_IFDIR || stB.Mode&unix.S_IFMT == unix.S_IFDIR) &&
		(a.guard.MoveMatters(a.path, b.path) || a.guard.MoveExposes(a.path, b.path) || a.guard.MoveExposes(b.path, a.path)) {
		return unix.EINVAL
	}
	defer a.guard.Forget(a.path, b.path)
	return a.fs.rename(a, b, flags)
}

func renameDir(from, to spot, flags uint32) error {
	tree := from.export.held
	switch {
	case to.state != held.Untouched, from.keepsRepository(), from.guard.MoveExposes(from.path, to.path):
		return errCopy
	case tree.HasBelow(to.path):
		return unix.ENOTEMPTY
	case from.guard.MoveMatters(from.path, to.path):
		if tree.HasBelow(from.path) {
			return errCopy
		}
		after := from.guard.AfterMove(from.path, to.path)
		if err := from.walk(func(file string, dir int, name string, st *unix.Statx_t) error {
			kind := kindOf(st.Mode)
			if from.guard.MovesWithRepository(from.path, to.path, file) {
				return nil
			}
			if !releases(from.guard.Classify(from.path+file, kind), dir, name) || !from.admits(after.Classify(to.path+file, kind), nil, dir, name, st) {
				return errCopy
			}
			return nil
		}); err != nil {
			return err
		}
	}
	if err := from.fs.rename(from, to, flags); err != nil {
		return err
	}
	from.guard.Forget(from.path, to.path)
	return tree.MoveBelow(from.path, to.path)
}

func renameFile(from, to spot, st *unix.Statx_t, flags uint32) error {
	source, class := from.classify(st.Mode), to.classify(st.Mode)
	onHost := from.state == held.Untouched
	if onHost && releases(source, from.dir, from.name) && to.mayReplace() && (to.state == held.Untouched || !class.IsPlain() && !to.hasMovedOn(class)) &&
		!mustCopy(from, to, st) && to.admits(class, &to, from.dir, from.name, st) {
		keepReadable(from, to)
		defer to.afterLanding(class)
		if to.state == held.Untouched {
			return from.fs.rename(from, to, flags)
		}
		if err := from.fs.rename(from, to, 0); err != nil {
			return err
		}
		return to.clearHeld(to.path)
	}
	if source.Removal == writeback.Refuse {
		return from.refuseClass("rename", from.path, source)
	}
	return renameToHeld(from, to, st, class)
}

// renameToHeld is for a file that cannot take the place of the host's as it is.
func renameToHeld(from, to spot, st *unix.Statx_t, class writeback.Class) (err error) {
	tree, onHost := from.export.held, from.state == held.Untouched
	switch {
	case tree == nil, onHost && from.fs.nodes.hasWriters(st):
		return errCopy // what is written later would be lost
	case class.Write == writeback.Refuse && (class.Harmless == nil || onHost && st.Nlink == 1 && !to.admits(class, &to, from.dir, from.name, st)):
		return to.refuseClass("rename", to.path, class)
	case class.Write == writeback.Discard:
		_ = to.fs.unlink(to, 0) // the host's is out of date, if it has one
		return from.remove()
	case onHost:
		err = to.copyToHeld(from.dir, from.name, from.path, to.path)
	default:
		if err = to.prepareHeld(to.path, 0); err == nil {
			to.creditHeld(to.path)
			from.export.heldQuota.add(-heldEntryCost)
			err = unix.Renameat2(tree.FD(), held.Name(from.path), tree.FD(), held.Name(to.path), 0)
		}
	}
	if err != nil {
		return err
	}
	defer to.settle(to.path)
	return from.remove()
}
