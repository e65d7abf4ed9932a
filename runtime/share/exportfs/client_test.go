package exportfs

import (
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/share/sharetest"
)

// Opcodes, from the kernel's fuse.h.
const (
	opLookup   = 1
	opForget   = 2
	opGetattr  = 3
	opSetattr  = 4
	opSymlink  = 6
	opMknod    = 8
	opMkdir    = 9
	opUnlink   = 10
	opRmdir    = 11
	opRename   = 12
	opLink     = 13
	opOpen     = 14
	opRead     = 15
	opWrite    = 16
	opRelease  = 18
	opSetxattr = 21
	opOpendir  = 27
	opReaddir  = 28
	opCreate   = 35

	opRemovexattr = 24
	opFallocate   = 43
	opReleasedir  = 29
	opSetlk       = 32
)

var le = binary.LittleEndian

func must(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

// guest sends a server raw requests, as a kernel that keeps no rules would. The
// host's directory holds a file "secret" and the exports "rw" and "ro", which
// each hold "file", "dir" and links that point out of them.
type guest struct {
	// thread is which of its threads asks.
	thread uint32
	t      testing.TB
	server *Server
	host   string
	rw, ro uint64
}

// fewDescriptors leaves room for eight idle nodes.
const fewDescriptors = 64

var guestFiles = map[string]string{
	"secret":  "SECRET",
	"rw/file": "contents", "rw/dir/": "", "rw/out": sharetest.LinkTo + "$TOP/secret", "rw/up": sharetest.LinkTo + "..",
	"ro/file": "contents", "ro/dir/": "", "ro/out": sharetest.LinkTo + "$TOP/secret", "ro/up": sharetest.LinkTo + "..",
}

func newGuest(t testing.TB) *guest {
	g := guestIn(t, t.TempDir())
	sharetest.Write(t, g.host, guestFiles)
	return g.withExports()
}

// guestIn has a server without exports.
func guestIn(t testing.TB, host string) *guest {
	g := &guest{t: t, server: NewServer(fewDescriptors, audit.NewReporter(io.Discard)), host: host}
	g.expect(0, opInit, 0, u32(7, 31, 0, 0))
	return g
}

func (g *guest) withExports() *guest {
	g.rw, g.ro = g.export("rw", "", Options{}), g.export("ro", "", Options{ReadOnly: true})
	return g
}

// export shows one of the host's directories until the test ends, and holds changes in another unless that is "".
func (g *guest) export(name, heldName string, options Options) uint64 {
	g.t.Helper()
	root, err := os.Open(g.path(name))
	must(g.t, err)
	defer root.Close()
	var heldDir *os.File
	if heldName != "" {
		heldDir, err = os.Open(g.path(heldName))
		must(g.t, err)
		defer heldDir.Close()
	}
	must(g.t, g.server.Export(name, root, heldDir, options))
	g.t.Cleanup(func() { g.server.Withdraw(name) })
	return g.walk(fuse.FUSE_ROOT_ID, name)
}

func (g *guest) path(name string) string { return filepath.Join(g.host, name) }

func u32(values ...uint32) (b []byte) {
	for _, v := range values {
		b = le.AppendUint32(b, v)
	}
	return b
}

func u64(values ...uint64) (b []byte) {
	for _, v := range values {
		b = le.AppendUint64(b, v)
	}
	return b
}

func text(s string) []byte { return append([]byte(s), 0) }

var replies = sync.Pool{New: func() any { return new([8192]byte) }}

func (g *guest) send(opcode uint32, node uint64, body ...[]byte) ([]byte, unix.Errno) {
	header := slices.Concat(u32(uint32(inHeaderBytes+len(slices.Concat(body...))), opcode), u64(1, node), u32(uint32(os.Getuid()), uint32(os.Getgid()), 1+g.thread, 0))
	reply := replies.Get().(*[8192]byte)
	defer replies.Put(reply)
	clear(reply[:outHeaderBytes])
	n := g.server.Handle(append([][]byte{header}, body...), [][]byte{reply[:outHeaderBytes], reply[outHeaderBytes:]})
	return slices.Clone(reply[outHeaderBytes:max(n, outHeaderBytes)]), unix.Errno(-int32(le.Uint32(reply[4:])))
}

func (g *guest) expect(want unix.Errno, opcode uint32, node uint64, body ...[]byte) []byte {
	reply, got := g.send(opcode, node, body...)
	if got != want {
		g.t.Helper()
		g.t.Fatalf("opcode %d on node %d with %q: got errno %d (%[4]v), want %d (%[5]v)", opcode, node, body, got, want)
	}
	return reply
}

func (g *guest) walk(node uint64, path string) uint64 {
	g.t.Helper()
	for name := range strings.SplitSeq(path, "/") {
		node = le.Uint64(g.expect(0, opLookup, node, text(name)))
	}
	return node
}

func (g *guest) open(node uint64, flags uint32) uint64 {
	g.t.Helper()
	return le.Uint64(g.expect(0, opOpen, node, u32(flags, 0)))
}

func transfer(handle, offset uint64, size int) []byte {
	return slices.Concat(u64(handle, offset), u32(uint32(size), 0), u64(0, 0))
}

func (g *guest) read(node uint64) string {
	g.t.Helper()
	handle := g.open(node, unix.O_RDONLY)
	defer g.expect(0, opRelease, node, u64(handle, 0, 0))
	return string(g.expect(0, opRead, node, transfer(handle, 0, 4096)))
}

// setattr gives every field the same value, and valid says which count.
func setattr(valid, value uint32) []byte {
	return slices.Concat(u32(valid, 0), u64(0, uint64(value), 0, 0, 0, 0), u32(0, 0, 0, value, 0, value, value, 0))
}
