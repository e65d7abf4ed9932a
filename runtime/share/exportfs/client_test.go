package exportfs

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/audit"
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
	t.Helper()
	if err != nil {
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

func newGuest(t testing.TB) *guest {
	g := &guest{t: t, server: NewServer(fewDescriptors, audit.NewReporter(io.Discard)), host: t.TempDir()}
	must(t, os.WriteFile(g.path("secret"), []byte("SECRET"), 0o600))
	for _, name := range []string{"rw", "ro"} {
		must(t, errors.Join(
			os.MkdirAll(g.path(name+"/dir"), 0o755), os.WriteFile(g.path(name+"/file"), []byte("contents"), 0o644),
			os.Symlink(g.path("secret"), g.path(name+"/out")), os.Symlink("..", g.path(name+"/up")),
		))
		root, err := os.Open(g.path(name))
		must(t, err)
		must(t, errors.Join(g.server.Export(name, root, nil, Options{ReadOnly: name == "ro"}), root.Close()))
		t.Cleanup(func() { g.server.Withdraw(name) })
	}
	g.expect(0, opInit, 0, u32(7, 31, 0, 0))
	g.rw, g.ro = g.walk(fuse.FUSE_ROOT_ID, "rw"), g.walk(fuse.FUSE_ROOT_ID, "ro")
	return g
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

func (g *guest) send(opcode uint32, node uint64, body ...[]byte) ([]byte, unix.Errno) {
	header := slices.Concat(u32(uint32(inHeaderBytes+len(slices.Concat(body...))), opcode), u64(1, node), u32(uint32(os.Getuid()), uint32(os.Getgid()), 1+g.thread, 0))
	reply := make([]byte, 8192)
	n := g.server.Handle(append([][]byte{header}, body...), [][]byte{reply[:outHeaderBytes], reply[outHeaderBytes:]})
	return reply[outHeaderBytes:max(n, outHeaderBytes)], unix.Errno(-int32(le.Uint32(reply[4:])))
}

func (g *guest) expect(want unix.Errno, opcode uint32, node uint64, body ...[]byte) []byte {
	g.t.Helper()
	reply, got := g.send(opcode, node, body...)
	if got != want {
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
