package exportfs

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/share/credentials"
	"github.com/agentvm/agentvm/runtime/share/held"
)

// A link such as .env gives its target a rule, and the host can make one anywhere at any time. So a request that would
// read, move or destroy a file that looks like a credential first waits for a search of the volumes. No other request waits.
// The same search finds the hidden files of which that one could be a copy.

const (
	// Such searches take at most a tenth of the time, once searchBurst is spent.
	searchShare, searchBurst = 10, 200 * time.Millisecond
	// While the guest uses files, searches in the background take a hundredth. They find the targets that do not look like credentials.
	refreshShare, minRefresh = 100, 2 * time.Second
)

// linkFinder keeps a file system's links current.
type linkFinder struct {
	known credentials.Links
	// originals are those of the last search.
	originals atomic.Pointer[credentials.Originals]
	// due is when the next search can be afforded, and stale when one is to start unasked, in Unix nanoseconds.
	due, stale atomic.Int64

	// mu guards the rest, and is held while a search is awaited.
	mu      sync.Mutex
	running *linkSearch
	// began is when the last search that has been taken in did.
	began time.Time
}

// linkSearch runs beside the requests, on descriptors of its own. found and took are set when done is closed.
type linkSearch struct {
	began time.Time
	done  chan struct{}
	found map[*export]credentials.Listing
	took  time.Duration
}

// findLinksAtStart follows a new export. It searches the top levels, and leaves the rest to the background.
func (fs *fileSystem) findLinksAtStart(added *export) {
	if !added.HideCredentials {
		return
	}
	x := &fs.links
	x.mu.Lock()
	defer x.mu.Unlock()
	x.due.Store(0)
	x.stale.Store(time.Now().Add(minRefresh).UnixNano())
	if !added.screener.FindLinks(credentials.QuickSearch) && x.running == nil {
		fs.startSearch()
	}
}

// startSearch needs the finder's lock.
func (fs *fileSystem) startSearch() {
	roots := map[*export]int{}
	for _, e := range *fs.onHost.Load() {
		if !e.HideCredentials {
			continue
		}
		if fd, err := e.openBeneath(""); err == nil {
			roots[e] = fd
		}
	}
	s := &linkSearch{began: time.Now(), done: make(chan struct{}), found: map[*export]credentials.Listing{}}
	fs.links.running = s
	fs.links.stale.Store(0)
	go func() {
		defer close(s.done)
		for e, root := range roots {
			e.guard().ShareLinkSearch(func(note func(string)) {
				s.found[e] = e.screener.List(fs.dirOpener(e, root), credentials.FullSearch, note)
			})
			closeFD(root)
		}
		s.took = time.Since(s.began)
	}()
}

// dirOpener opens an export's directories through a descriptor of the caller's, until the export is withdrawn.
func (fs *fileSystem) dirOpener(e *export, root int) credentials.OpenDir {
	return func(dir string) (*os.File, error) {
		if fs.nodes.isRemoved(e) {
			return nil, unix.ESTALE
		}
		return openDirBeneath(root, dir)
	}
}

func (t *nodeTable) isRemoved(e *export) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return e.removed
}

func openDirBeneath(root int, dir string) (*os.File, error) {
	fd, err := held.OpenBeneath(root, "."+dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), dir), nil
}

// finishSearch waits for the one that is running, and takes in its links. It needs the finder's lock.
func (fs *fileSystem) finishSearch() *linkSearch {
	x, s := &fs.links, fs.links.running
	<-s.done
	listed, originals := time.Now(), &credentials.Originals{}
	for e, found := range s.found {
		for _, link := range found.Links {
			e.screener.NoteLink(link)
		}
		for _, file := range found.Originals {
			originals.Add(e.screener.Volume, file)
		}
	}
	x.originals.Store(originals)
	s.took += time.Since(listed)
	x.running, x.began = nil, s.began
	x.stale.Store(time.Now().Add(max(minRefresh, refreshShare*s.took)).UnixNano())
	return s
}

// refreshLinks starts or takes in a search in the background, and does not wait.
func (fs *fileSystem) refreshLinks() {
	x := &fs.links
	if time.Now().UnixNano() < x.stale.Load() || !x.mu.TryLock() {
		return
	}
	defer x.mu.Unlock()
	if x.running == nil {
		fs.startSearch()
		return
	}
	select {
	case <-x.running.done:
		fs.finishSearch()
	default:
	}
}

// awaitLinks returns when the links that exist now are known.
func (fs *fileSystem) awaitLinks() {
	x, asked := &fs.links, time.Now()
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.running != nil {
		fs.finishSearch()
	}
	if x.began.After(asked) || !x.canAfford() {
		return
	}
	fs.startSearch()
	took := fs.finishSearch().took
	x.due.Store(max(x.due.Load(), time.Now().Add(-searchShare*searchBurst).UnixNano()) + int64(searchShare*took))
}

func (x *linkFinder) canAfford() bool { return time.Now().UnixNano() >= x.due.Load() }

// checkLinks comes before a request on the host's file with some name in a node, or with no name on the node itself.
// It takes no lock of the layout's, since it can wait. The request itself reports a file that is not there.
func (fs *fileSystem) checkLinks(id uint64, name string) fuse.Status {
	if id == fuse.FUSE_ROOT_ID || name != "" && checkName(name) != nil {
		return fuse.OK
	}
	return fs.withNode(id, func(n *node, fd int) error {
		if !n.export.HideCredentials || n.held {
			return nil
		}
		fs.refreshLinks()
		at, _ := n.export.locate(n, fd)
		if name != "" {
			at.path += "/" + name
		}
		st, head := sniff(n.export, at.path, fd, name)
		sensitive := credentials.LooksSensitive(head)
		// A directory can have a link or a target in it.
		if sensitive || st.Mode&unix.S_IFMT == unix.S_IFDIR {
			fs.awaitLinks()
		}
		if sensitive && st.Size <= credentials.SniffBytes {
			fs.links.originals.Load().NoteCopy(n.export.screener.Volume, at.path, credentials.Inode{Device: deviceOf(&st), Number: st.Ino}, head)
		}
		if sensitive && fs.links.known.IsFull() {
			return n.export.rules.Load().refuse(unix.EACCES, "read", at.path, policy.KeyHideCredentials.Path,
				"the file looks like a credential, and the volumes have too many links with names such as .env to tell whether one leads to it")
		}
		return nil
	})
}

// sniff returns an entry's attributes and the start of a regular file, and nothing for one that needs no search.
func sniff(e *export, file string, fd int, name string) (st unix.Statx_t, head string) {
	if !e.screener.IsWorthSniffing(file) {
		return st, ""
	}
	if name != "" {
		child, _, err := openChild(fd, name)
		if err != nil {
			return st, ""
		}
		defer closeFD(child)
		fd = child
	}
	if st, _ = statFD(fd); isRegular(&st) && st.Size > 0 {
		head, _ = readText(fd, int64(min(st.Size, credentials.SniffBytes))) // the guest cannot read it either
	}
	return st, head
}

// linkChecked is the file system with [fileSystem.checkLinks] before the requests that need it.
type linkChecked struct{ *fileSystem }

func (c linkChecked) Open(cancel <-chan struct{}, request *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	in := *request // what is judged must be what is done
	if status := c.checkLinks(in.NodeId, ""); !status.Ok() {
		return status
	}
	return c.fileSystem.Open(cancel, &in, out)
}

func (c linkChecked) SetAttr(cancel <-chan struct{}, request *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	in := *request
	if _, truncates := in.GetSize(); truncates {
		if status := c.checkLinks(in.NodeId, ""); !status.Ok() {
			return status
		}
	}
	return c.fileSystem.SetAttr(cancel, &in, out)
}

func (c linkChecked) Link(cancel <-chan struct{}, request *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	in := *request
	if status := c.checkLinks(in.Oldnodeid, ""); !status.Ok() {
		return status
	}
	return c.fileSystem.Link(cancel, &in, name, out)
}

func (c linkChecked) Unlink(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	if status := c.checkLinks(in.NodeId, name); !status.Ok() {
		return status
	}
	return c.fileSystem.Unlink(cancel, in, name)
}

func (c linkChecked) Rename(cancel <-chan struct{}, request *fuse.RenameIn, oldName, newName string) fuse.Status {
	in := *request
	if status := c.checkLinks(in.NodeId, oldName); !status.Ok() {
		return status
	}
	if status := c.checkLinks(in.Newdir, newName); !status.Ok() {
		return status
	}
	return c.fileSystem.Rename(cancel, &in, oldName, newName)
}
