package trust

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/inroot"
)

const (
	maxTransfer = 128 << 10
	// uncached is for a file's attributes, since a rename can change its size. Zero would mean the default.
	uncached = time.Nanosecond
)

// Serve answers for a mount until that ends, and closes it.
//
// Writes go to the directory below, so update-ca-certificates and package managers work, and their results
// are kept. Only reads of a store differ. A bind mount could not be renamed over, and a copy would lose those results.
func (a *Authority) Serve(m *Mount) error {
	defer m.Below.Close()
	// The server closes its descriptor.
	device, err := unix.FcntlInt(m.Device.Fd(), unix.F_DUPFD_CLOEXEC, 3)
	if m.Device.Close(); err != nil {
		return err
	}
	below, err := fs.NewLoopbackRoot(inroot.Path(m.Below))
	if err != nil {
		unix.Close(device)
		return err
	}
	root := &node{LoopbackNode: below.(*fs.LoopbackNode), authority: a}
	options := &fs.Options{
		EntryTimeout: new(time.Second), AttrTimeout: new(time.Second), NullPermissions: true,
		MountOptions: fuse.MountOptions{MaxWrite: maxTransfer, DisableSplice: true},
	}
	server, err := fuse.NewServer(fs.NewNodeFS(root, options), fmt.Sprint("/dev/fd/", device), &options.MountOptions)
	if err == nil {
		server.Serve()
	}
	return err
}

// node is a file or directory of the store.
type node struct {
	*fs.LoopbackNode
	authority *Authority

	mu      sync.Mutex // guards writers
	writers int
}

func (n *node) WrapChild(_ context.Context, child fs.InodeEmbedder) fs.InodeEmbedder {
	if loopback, ok := child.(*fs.LoopbackNode); ok {
		return &node{LoopbackNode: loopback, authority: n.authority}
	}
	return child
}

// extended returns the node's contents with the authority, if it is a store.
func (n *node) extended() ([]byte, bool) {
	if name, _ := n.Parent(); n.Mode() != syscall.S_IFREG || !slices.Contains(storeNames, name) {
		return nil, false
	}
	data := inroot.Read(n.RootData.Path, n.Path(nil), maxStoreBytes)
	return n.authority.addTo(data), len(data) < maxStoreBytes
}

// Lookup also finds the authority by its hashed name. No listing has that name, so no tool copies or removes it.
func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	child, errno := n.LoopbackNode.Lookup(ctx, name, out)
	if errno == syscall.ENOENT && name == n.authority.hashedName() {
		out.Mode, out.Size, out.Nlink = 0o444, uint64(len(n.authority.Authority)), 1
		return n.NewInode(ctx, &fs.MemRegularFile{Data: slices.Clone(n.authority.Authority), Attr: out.Attr}, fs.StableAttr{}), 0
	}
	if out.IsRegular() {
		out.SetAttrTimeout(uncached)
	}
	return child, errno
}

func (n *node) Getattr(ctx context.Context, f fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	if errno := n.LoopbackNode.Getattr(ctx, f, out); errno != 0 || !out.IsRegular() {
		return errno
	}
	out.SetTimeout(uncached)
	switch f := f.(type) {
	case snapshot:
		out.Size = uint64(len(*f.data))
	case nil:
		if data, ok := n.extended(); ok {
			out.Size = uint64(len(data))
		}
	}
	return 0
}

// Open bypasses the page cache for stores and writers, which see different contents.
func (n *node) Open(ctx context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	if flags&syscall.O_ACCMODE == syscall.O_RDONLY {
		if data, ok := n.extended(); ok {
			return snapshot{&data}, fuse.FOPEN_DIRECT_IO, 0
		}
		return n.LoopbackNode.Open(ctx, flags)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	f, _, errno := n.LoopbackNode.Open(ctx, flags)
	if errno != 0 {
		return nil, 0, errno
	}
	return n.newWriter(f, flags), fuse.FOPEN_DIRECT_IO, 0
}

func (n *node) Create(ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	child, f, _, errno := n.LoopbackNode.Create(ctx, name, flags, mode, out)
	if errno != 0 {
		return nil, nil, 0, errno
	}
	out.SetAttrTimeout(uncached)
	return child, child.Operations().(*node).newWriter(f, flags), fuse.FOPEN_DIRECT_IO, 0
}

// snapshot is a store as it was when it was opened.
type snapshot struct{ data *[]byte }

func (s snapshot) Read(_ context.Context, into []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	rest := (*s.data)[min(offset, int64(len(*s.data))):]
	return fuse.ReadResultData(rest[:min(len(rest), len(into))]), 0
}

// writer is a file of the directory below that is open for writing.
type writer struct {
	*fs.LoopbackFile
	node *node
	fd   int
}

func (n *node) newWriter(f fs.FileHandle, flags uint32) *writer {
	w := &writer{LoopbackFile: f.(*fs.LoopbackFile), node: n}
	w.fd, _ = w.LoopbackFile.PassthroughFd()
	if flags&syscall.O_APPEND != 0 {
		// The kernel would append at the size that it has seen, which includes the authority.
		_, _ = unix.FcntlInt(uintptr(w.fd), unix.F_SETFL, unix.O_APPEND) // it cannot fail for an open file
	}
	n.writers++
	return w
}

// PassthroughFd keeps the kernel from going straight to the file below.
func (*writer) PassthroughFd() (int, bool) { return 0, false }

// Release takes the authority out of a file that was made from a store, as by sed -i or keytool.
func (w *writer) Release(ctx context.Context) syscall.Errno {
	w.node.mu.Lock()
	defer w.node.mu.Unlock()
	if w.node.writers--; w.node.writers == 0 {
		if err := w.removeAuthority(); err != nil {
			logrus.WithError(err).Warn("the sandbox's certificate may stay in a file of the system store")
		}
	}
	return w.LoopbackFile.Release(ctx)
}

func (w *writer) removeAuthority() error {
	var info unix.Stat_t
	if err := unix.Fstat(w.fd, &info); err != nil || info.Size > maxStoreBytes || info.Nlink == 0 {
		return err
	}
	path := fmt.Sprint("/proc/self/fd/", w.fd)
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	clean := w.node.authority.removeFrom(data)
	if len(clean) == len(data) {
		return nil
	}
	// A reader must never find the store empty, so it is cut only after it has been overwritten.
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Write(clean); err != nil {
		return err
	}
	return file.Truncate(int64(len(clean)))
}
