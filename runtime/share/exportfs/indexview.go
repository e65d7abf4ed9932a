package exportfs

import (
	"io"
	"os"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/runtime/paths"
	"github.com/agentvm/agentvm/runtime/share/held"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// This file shows the guest git's index with its denied files marked as ones to leave alone,
// and takes those marks out of an index that the guest has written. See [writeback.Index].

const (
	maxIndexViews, sha1Bytes = 8, 20
	// maxSuspects bounds the files of one index that are checked for a key at each use of it.
	maxSuspects = 4096
	// indexSettles is longer than a timestamp's tick. An index that is newer could change without showing it.
	indexSettles = 50 * time.Millisecond
)

// indexViews caches the views that were used last.
type indexViews struct {
	// mu is held while a view is made or changed, so that one index is in memory at a time.
	mu     sync.Mutex
	recent []*indexView
}

// indexView is what the guest gets of one version of an index.
type indexView struct {
	version
	// sum is the end of git's checksum, for a file system whose timestamps are coarse.
	sum   [sha1Bytes]byte
	index *writeback.Index
	// hasDenied is set if a pattern denies any of its files. suspects are those that are denied once the host puts a key in them.
	hasDenied bool
	suspects  []writeback.Tracked
	// keys are the suspects that text marks. It is nil if the guest reads the file as it is.
	keys []string
	text []byte
}

func (c *indexViews) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent = nil
}

// mayDeny reports whether any volume can have a file that is denied.
func (fs *fileSystem) mayDeny() bool {
	return slices.ContainsFunc(*fs.onHost.Load(), func(e *export) bool {
		r := e.rules.Load()
		return r != nil && (e.HideCredentials || !r.deny.IsEmpty())
	})
}

func (v hostView) isDenied(file writeback.Tracked) bool {
	e, inside := v.find(file.Path)
	return e != nil && e.rules.Load() != nil && e.rules.Load().isDenied(inside)
}

// isSuspect leaves out the rule for any JSON file, which covers too many to look at each.
func (v hostView) isSuspect(file writeback.Tracked) bool {
	rule := v.screenAt(file.Path).rule
	return !rule.IsZero() && !rule.Format.IsMasked() && rule.MinSize <= 1
}

// hasNewKey reports whether a suspect has changed since git saw it, and is now denied.
func (v hostView) hasNewKey(file writeback.Tracked) (isDenied bool) {
	v.with(file.Path, func(fd int) {
		st, err := statFD(fd)
		isSame := err == nil && uint32(st.Size) == file.Size && time.Unix(st.Mtime.Sec, int64(st.Mtime.Nsec)).Equal(file.Modified)
		isDenied = !isSame && v.screenAt(file.Path).inspect(fd).Denied != ""
	})
	return isDenied
}

// indexPathOf returns the host's path of a node that is called as an index is, or "".
func (fs *fileSystem) indexPathOf(n *node, fd int) string {
	fs.nodes.mu.Lock()
	name := n.name
	fs.nodes.mu.Unlock()
	if name != "index" || n.kind != unix.S_IFREG || n.export.HostPath == "" || !fs.mayDeny() {
		return ""
	}
	at, err := n.export.locate(n, fd)
	if err != nil || path.Base(at.path) != name {
		return ""
	}
	return n.export.HostPath + at.path
}

// resizeIndex gives a node's attributes the size of what the guest reads. It returns the
// host's path of an index that the guest may get marked, and "" for any other file.
func (fs *fileSystem) resizeIndex(n *node, fd int, st *unix.Statx_t) (file string) {
	if file = fs.indexPathOf(n, fd); file == "" || fs.nodes.isWritten(n) {
		return ""
	}
	text, mayMark := fs.markedIndex(file, fd, true)
	if !mayMark {
		return ""
	}
	if text != nil {
		st.Size = uint64(len(text))
	}
	return file
}

// markedIndex returns nil if no file in the index at fd is denied, and reports whether any may come to be.
// Unless recheck is set, it can give the same answer as last time.
func (fs *fileSystem) markedIndex(file string, fd int, recheck bool) (text []byte, mayMark bool) {
	c, host := &fs.indexViews, hostView{fs}
	c.mu.Lock()
	defer c.mu.Unlock()
	opened, st, err := reopenForReading(fd)
	if err != nil {
		return nil, false
	}
	defer opened.Close()
	contents, key := io.NewSectionReader(opened, 0, int64(st.Size)), version{identityOf(&st), stampOf(&st), file}
	isSettled := time.Since(time.Unix(st.Ctime.Sec, int64(st.Ctime.Nsec))) > indexSettles
	var sum [sha1Bytes]byte
	_, _ = opened.ReadAt(sum[:], int64(st.Size)-sha1Bytes) // a short file has none
	var view *indexView
	if i := slices.IndexFunc(c.recent, func(v *indexView) bool { return v.version == key && v.sum == sum }); i >= 0 {
		view = c.recent[i]
	} else {
		view, recheck = newIndexView(host, key, contents), true
		view.sum = sum
	}
	if recheck {
		view.update(host, contents)
	}
	if isSettled {
		c.remember(view)
	}
	return view.text, view.hasDenied || len(view.suspects) > 0
}

func reopenForReading(fd int) (*os.File, unix.Statx_t, error) {
	st, err := statFD(fd)
	if err != nil {
		return nil, st, err
	}
	file, err := os.Open(paths.OfFD(fd))
	return file, st, err
}

func (c *indexViews) remember(view *indexView) {
	c.recent = slices.DeleteFunc(c.recent, func(other *indexView) bool {
		return other.path == view.path || len(view.text) > hugeFile && len(other.text) > hugeFile
	})
	if len(c.recent) == maxIndexViews {
		c.recent = slices.Delete(c.recent, 0, 1)
	}
	c.recent = append(c.recent, view)
}

func newIndexView(host hostView, key version, contents *io.SectionReader) *indexView {
	view := &indexView{version: key, index: writeback.IndexAt(host, key.path)}
	view.hasDenied = view.index != nil && view.index.HasAny(contents, func(file writeback.Tracked) bool {
		if len(view.suspects) < maxSuspects && len(file.Path) < maxWalkedPath && host.isSuspect(file) {
			view.suspects = append(view.suspects, file)
		}
		return host.isDenied(file)
	})
	return view
}

func (view *indexView) update(host hostView, contents *io.SectionReader) {
	var keys []string
	for _, file := range view.suspects {
		if host.hasNewKey(file) {
			keys = append(keys, file.Path)
		}
	}
	slices.Sort(keys)
	switch {
	case !view.hasDenied && len(keys) == 0:
		view.text = nil
	case view.text == nil || !slices.Equal(keys, view.keys):
		view.text = view.index.Mark(contents, func(file writeback.Tracked) bool {
			_, hasKey := slices.BinarySearch(keys, file.Path)
			return hasKey || host.isDenied(file)
		})
	}
	view.keys = keys
}

// readIndex answers a read of a handle on an index that may be marked.
func (fs *fileSystem) readIndex(file string, fd int, pages [][]byte, offset int64) (n int, err error) {
	text, _ := fs.markedIndex(file, fd, false)
	if text == nil || offset < 0 {
		return unix.Preadv(fd, pages, offset)
	}
	rest := text[min(offset, int64(len(text))):]
	for _, page := range pages {
		n += copy(page, rest[n:])
	}
	return n, nil
}

// unmarkBeforeRename takes the marks out of a file that is about to become an index.
func (fs *fileSystem) unmarkBeforeRename(from, to spot) error {
	e := to.parent.export
	if to.name != "index" || e.HostPath == "" || !fs.mayDeny() {
		return nil
	}
	dir, err := e.locate(to.parent, to.dir)
	if err != nil {
		return err
	}
	fd, st, err := from.open()
	if err != nil {
		return err
	}
	defer closeFD(fd)
	source := &node{export: e, identity: identityOf(&st), held: from.state == held.Written}
	if !source.held && from.keeps(from.path, source.kind, fd, true) {
		return nil // the guest cannot have written marks to such a file
	}
	return fs.unmark(source, fd, e.HostPath+dir.path+"/index")
}

// unmarkWritten is for an index that the guest has written in place, and closed.
func (fs *fileSystem) unmarkWritten(n *node, fd int) {
	if file := fs.indexPathOf(n, fd); file != "" && !fs.nodes.isWritten(n) {
		fs.layout.Lock()
		defer fs.layout.Unlock()
		if err := fs.unmark(n, fd, file); err != nil {
			logrus.WithError(err).Warnf("take the marks of denied files out of %q", file)
		}
	}
}

// unmark rewrites a node's file, which is to be the index at a path of the host's.
func (fs *fileSystem) unmark(n *node, fd int, file string) error {
	host := hostView{fs}
	index := writeback.IndexAt(host, file)
	if index == nil || n.kind != unix.S_IFREG {
		return nil
	}
	opened, st, err := reopenForReading(fd)
	if err != nil {
		return err
	}
	defer opened.Close()
	before := host.otherContents(file, &st)
	defer before.close()
	isShared := st.Nlink > 1 || fs.mayBeShared(n, fd)
	fs.indexViews.mu.Lock()
	defer fs.indexViews.mu.Unlock()
	text := index.Unmark(before.SectionReader, io.NewSectionReader(opened, 0, int64(st.Size)),
		func(file writeback.Tracked) bool { return host.isDenied(file) || host.isSuspect(file) },
		func(file writeback.Tracked) bool {
			return host.isDenied(file) || host.isSuspect(file) && host.hasNewKey(file)
		})
	switch {
	case text == nil:
		return nil
	case isShared:
		return errCopy // its other names must not change
	case !n.quota().take(int64(len(text)) - int64(st.Size)):
		return unix.EDQUOT
	}
	return n.journaled(fd, overwrites(journal.From(0)), func() error { return overwrite(fd, text, &st) })
}

// otherContents returns those of the host's file at a path, or none if that is a given file.
func (v hostView) otherContents(file string, given *unix.Statx_t) contents {
	if opened, err := v.Open(file); err == nil {
		if st, err := statFD(int(opened.Fd())); err == nil && (st.Ino != given.Ino || deviceOf(&st) != deviceOf(given)) {
			return contents{io.NewSectionReader(opened, 0, int64(st.Size)), opened}
		}
		opened.Close()
	}
	return noContents()
}

// overwrite keeps the file's times, by which git tells whether it must read a file to know that it is unchanged.
func overwrite(fd int, text []byte, st *unix.Statx_t) error {
	file, err := os.OpenFile(paths.OfFD(fd), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Write(text); err != nil {
		return err
	}
	if err := file.Truncate(int64(len(text))); err != nil {
		return err
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, paths.OfFD(fd), timesOf(st), 0)
}
