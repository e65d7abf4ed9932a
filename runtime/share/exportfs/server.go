package exportfs

import (
	"encoding/binary"
	"io"
	"log"
	"os"
	"sync"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/share/held"
	"github.com/agentvm/agentvm/runtime/share/wire"
)

// The opcodes that go-fuse does not handle in full.
const (
	opInit    = 26
	opDestroy = 38
	opSyncFS  = 50
)

const (
	inHeaderBytes  = int(unsafe.Sizeof(fuse.InHeader{}))
	outHeaderBytes = int(unsafe.Sizeof(fuse.OutHeader{}))
	maxTransfer    = 1 << 20
)

// Server answers a guest's FUSE requests.
type Server struct {
	fs       *fileSystem
	protocol *fuse.ProtocolServer
	session  *sync.RWMutex
}

// NewServer returns a server without exports that keeps to the given number of
// open descriptors. The process's umask must be 0: the guest applies its own.
func NewServer(descriptors int, reporter *audit.Reporter) *Server {
	fs := &fileSystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		// An open file takes two descriptors. The last eighth is for requests in hand.
		nodes:    newNodeTable(min(descriptors/8, 16384)),
		handles:  newHandleTable(descriptors * 3 / 8),
		reporter: reporter, listedBytes: maxListedBytes, pools: map[string]*quota{},
	}
	fs.listExports()
	return &Server{fs: fs, session: &fs.session, protocol: fuse.NewProtocolServer(linkChecked{fs}, &fuse.MountOptions{
		MaxWrite:             maxTransfer,
		MaxBackground:        64,
		DisabledCapabilities: fuse.CAP_PASSTHROUGH | fuse.CAP_NO_OPEN_SUPPORT,
		// Record locks stay in the guest, with the shared mappings that they guard.
		// Unless the server takes privileges away, the guest asks before each write whether a file has any.
		ExtraCapabilities: fuse.CAP_FLOCK_LOCKS | fuse.CAP_READDIRPLUS_AUTO | fuse.CAP_HANDLE_KILLPRIV_V2,
		// It reports each malformed request, at whatever rate a guest sends them.
		Logger: log.New(io.Discard, "", 0),
		PanicHandler: func(cause any) fuse.Status {
			logrus.Panicf("file server: %v", cause)
			return fuse.EIO
		},
	})}
}

// Export shows the directory or file root under name. heldDir, which may be nil, is where
// changes are held. The server keeps its own descriptors for them.
func (s *Server) Export(name string, root, heldDir *os.File, options Options) error {
	s.session.Lock()
	defer s.session.Unlock()
	var tree *held.Tree
	if heldDir != nil {
		fd, err := unix.FcntlInt(heldDir.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		tree = held.NewTree(os.NewFile(uintptr(fd), "held"))
	}
	fd, err := unix.FcntlInt(root.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		if err = s.fs.addExport(name, fd, tree, options); err != nil {
			closeFD(fd)
		}
	}
	if err != nil {
		tree.Close()
		return err
	}
	e := s.fs.nodes.export(name)
	s.fs.findLinksAtStart(e)
	if err = e.rules.Load().scrubHeld(); err != nil {
		s.withdraw(name)
		return err
	}
	e.rules.Load().adoptState()
	return nil
}

// SetRules replaces an export's.
func (s *Server) SetRules(name string, rules Rules) {
	s.session.Lock()
	defer s.session.Unlock()
	if e := s.fs.nodes.export(name); e != nil {
		s.fs.setRules(e, rules)
	}
}

// Withdraw ends an export, whatever the guest still holds of it.
func (s *Server) Withdraw(name string) {
	s.session.Lock()
	defer s.session.Unlock()
	s.withdraw(name)
}

func (s *Server) withdraw(name string) {
	e := s.fs.nodes.export(name)
	if e == nil {
		return
	}
	s.fs.releaseHandles(func(h *handle) bool { return h.node.export == e })
	s.fs.nodes.removeExport(name)
	s.fs.listExports()
	e.held.Close()
}

// Finish closes the guest's files, so that each held one is settled and on record.
func (s *Server) Finish() {
	s.session.Lock()
	defer s.session.Unlock()
	s.fs.releaseHandles(func(h *handle) bool { return h.node.held })
	for _, e := range *s.fs.onHost.Load() {
		e.rules.Load().judgeStateNow(true)
	}
}

// Handle serves one request, and returns the length of the reply.
func (s *Server) Handle(request, reply [][]byte) int {
	// The opcode chooses the lock, so the guest must not be able to change it afterwards.
	header, rest := splitHeader(request)
	if len(header) < inHeaderBytes {
		return 0
	}
	opcode := binary.LittleEndian.Uint32(header[4:])
	if opcode == opInit || opcode == opDestroy {
		s.session.Lock()
		defer s.session.Unlock()
		s.fs.releaseHandles(func(*handle) bool { return true })
		s.fs.nodes.forgetAll()
	} else {
		s.session.RLock()
		defer s.session.RUnlock()
	}
	if opcode == opSyncFS {
		return writeStatus(reply, header, s.fs.syncAll())
	}
	n, status := s.protocol.HandleRequest(append([][]byte{header}, rest...), reply)
	if !status.Ok() {
		return writeStatus(reply, header, status)
	}
	var answer [wire.ReplyHeaderBytes]byte
	// The guest could have changed that by now, which would only make its own files less fresh.
	if wire.Read(answer[:], reply); n > 0 {
		s.fs.retries.note(wire.ReadHeader([][]byte{header}), wire.StatusOf(answer))
	}
	return n
}

// splitHeader returns a copy of the request's header, and what follows it.
func splitHeader(request [][]byte) (header []byte, rest [][]byte) {
	header = make([]byte, 0, inHeaderBytes)
	for _, piece := range request {
		n := min(len(piece), inHeaderBytes-len(header))
		if header = append(header, piece[:n]...); n < len(piece) {
			rest = append(rest, piece[n:])
		}
	}
	return header, rest
}

// writeStatus writes a reply that has no body.
func writeStatus(reply [][]byte, inHeader []byte, status fuse.Status) int {
	out := binary.LittleEndian.AppendUint32(nil, uint32(outHeaderBytes))
	out = binary.LittleEndian.AppendUint32(out, uint32(-status))
	out = append(out, inHeader[8:16]...) // the request's unique id
	written := 0
	for _, piece := range reply {
		written += copy(piece, out[written:])
	}
	return written
}
