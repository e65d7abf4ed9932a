// Package exportfs is the FUSE file system that a guest sees: a virtual root
// with one entry for each exported rootfs or volume.
//
// It holds descriptors, and uses paths only to judge. Every operation is an *at call with one
// checked name that follows no link, so no request leads outside an export.
// The guest's kernel checks permissions. What is checked here is what has to
// hold against that kernel.
package exportfs

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/share/held"
)

// Options say what a guest may do in an export.
type Options struct {
	ReadOnly bool
	// Setuid allows set-ID files and file capabilities to be made or changed.
	Setuid bool
	// Owner, if it is set, has the guest's user stand for the tree's owner.
	Owner *Owner
	Quota Quota
	// Destination is where a container has the export, and is empty for its root. HostPath is set for a volume.
	Destination, HostPath string
	// Protections name the bundled ones whose files are held.
	Protections []string
	Rules       Rules
	// HideCredentials is for a volume that is a directory. Reveal names the variables and files that it does not apply to.
	HideCredentials bool
	Reveal          []string
	// IsCheckout is set for a clone whose commits go to a working tree with untracked files that the sandbox does not have.
	IsCheckout bool
	// Undo is nil unless the export's changes are kept.
	Undo *Undo
}

// Owner has all new files belong to Host, and shows what that owns as Guest's.
type Owner struct{ Host, Guest fuse.Owner }

// maxReported bounds export.reported. A change that drops out of it stays on record as held.
const maxReported = 4096

type export struct {
	Options
	root      *node
	hardLinks hardLinkIndex
	overlay   bool
	removed   bool // guarded by nodeTable.mu
	// rules is nil while there are none.
	rules atomic.Pointer[rules]
	// held is nil unless changes can be held. holding is held while one begins.
	held             *held.Tree
	holding          sync.Mutex
	quota, heldQuota *quota
	screener         *screener
	state            heldState
	// reported has the rules of the changes that were last put on record as held, by their paths.
	reported *lru.Cache[string, string]
	// journal is nil unless the export has Undo.
	journal *journal.Volume
	// rootPath and heldPath are what the kernel calls the two trees.
	rootPath, heldPath string
}

// fileSystem implements the operations. Those it lacks answer ENOSYS.
type fileSystem struct {
	fuse.RawFileSystem
	nodes   *nodeTable
	handles *handleTable
	inodes  inodeNumbers
	retries retries
	// session is held for writing while a session or an export starts or ends, and for reading by all else.
	session    sync.RWMutex
	walkers    walkers
	indexViews indexViews
	links      linkFinder
	// layout is held from a check of a path to the change that it allows, and for writing
	// while an entry changes, which can change how another path is judged.
	layout sync.RWMutex
	// screening is held from the choice of a handle's screen until the handle exists, and for writing
	// across a rename that can change which screen a file gets. It is taken after layout.
	screening sync.RWMutex
	// loading is held while a large file is read into memory to be screened.
	loading  sync.Mutex
	reporter *audit.Reporter
	// onHost are the exports that have a HostPath, and pools the quotas. They change only between requests.
	onHost atomic.Pointer[[]*export]
	pools  map[string]*quota
	// listedBytes bounds a listing for a guard, and unlisted is the first directory that was larger.
	listedBytes int
	unlisted    atomic.Pointer[string]
	// recorder is nil without an undo journal. It is set between requests.
	recorder  *journal.Recorder
	undoLimit policy.Size
}

// lockLayout locks for writing, if the export has rules, and returns the unlock.
func (fs *fileSystem) lockLayout(e *export) func() {
	if e.rules.Load() == nil {
		return func() {}
	}
	fs.layout.Lock()
	return func() {
		fs.layout.Unlock()
		fs.judgeStateSoon(e)
	}
}

// withNode calls f with the O_PATH descriptor of a node.
func (fs *fileSystem) withNode(id uint64, f func(n *node, fd int) error) fuse.Status {
	return fuse.ToStatus(retryReplaced(func() error {
		n, fd, err := fs.nodes.pin(id)
		if err != nil {
			return err
		}
		defer fs.nodes.unpin(n)
		return f(n, fd)
	}))
}

// change is withNode for operations that write.
func (fs *fileSystem) change(id uint64, f func(n *node, fd int) error) fuse.Status {
	if id == fuse.FUSE_ROOT_ID {
		return fuse.EROFS
	}
	return fs.withNode(id, func(n *node, fd int) error {
		if n.export.ReadOnly {
			return unix.EROFS
		}
		if err := fs.remakeIfGone(n, fd); err != nil {
			return err
		}
		return f(n, fd)
	})
}

// changeEntry is change for operations on a name in a directory.
func (fs *fileSystem) changeEntry(id uint64, name string, f func(spot) error) fuse.Status {
	if err := checkName(name); err != nil {
		return fuse.ToStatus(err)
	}
	return fs.change(id, func(dir *node, fd int) error {
		defer fs.lockLayout(dir.export)()
		s, err := spotAt(dir, fd, name)
		if err != nil {
			return err
		}
		return f(s)
	})
}

// maxNameBytes is FUSE's limit. Some file systems count the 255 of theirs in characters.
const maxNameBytes = 1024

// checkName refuses whatever is not a single step down.
func checkName(name string) error {
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return unix.EINVAL
	}
	if len(name) > maxNameBytes {
		return unix.ENAMETOOLONG
	}
	return nil
}

func statFD(fd int) (st unix.Statx_t, err error) {
	err = unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &st)
	return st, err
}

// openChild returns an O_PATH descriptor for a name in dir, and its attributes.
func openChild(dir int, name string) (int, unix.Statx_t, error) {
	return openPath(dir, name, unix.O_NOFOLLOW)
}

func openPath(dir int, path string, flags int) (int, unix.Statx_t, error) {
	fd, err := unix.Openat(dir, path, flags|unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, unix.Statx_t{}, err
	}
	st, err := statFD(fd)
	if err != nil {
		closeFD(fd)
		return -1, st, err
	}
	return fd, st, nil
}

// closeFD closes a descriptor through which nothing was written.
func closeFD(fd int) { _ = unix.Close(fd) }

func (fs *fileSystem) addExport(name string, fd int, tree *held.Tree, options Options) error {
	st, err := statFD(fd)
	if err != nil {
		return err
	}
	if kind := st.Mode & unix.S_IFMT; kind != unix.S_IFDIR && kind != unix.S_IFREG {
		return fmt.Errorf("export %q is not a directory or a regular file", name)
	}
	var host unix.Statfs_t
	if err := unix.Fstatfs(fd, &host); err != nil {
		return err
	}
	fs.inodes.number(deviceOf(&st), st.Ino) // the first export keeps the host's numbers
	e := &export{Options: options, overlay: host.Type == unix.OVERLAYFS_SUPER_MAGIC, held: tree}
	e.screener = fs.newScreener(e)
	e.reported, _ = lru.New[string, string](maxReported) // fails only for a size below 1
	if e.rootPath, err = pathOf(fd); err == nil && tree != nil {
		err = fs.takeHeld(e)
	}
	if err == nil {
		err = fs.startJournal(e, fd)
	}
	if err == nil {
		err = fs.nodes.addExport(name, e, fd, &st)
	}
	if err != nil {
		return err
	}
	if q := options.Quota; q.Bytes > 0 {
		e.quota = cmp.Or(fs.pools[q.Pool], &quota{Quota: q})
		fs.pools[q.Pool] = e.quota
	}
	fs.listExports()
	fs.setRules(e, options.Rules)
	return nil
}

func (fs *fileSystem) listExports() {
	fs.indexViews.forget()
	fs.onHost.Store(new(slices.DeleteFunc(fs.nodes.allExports(), func(e *export) bool { return e.HostPath == "" })))
}
