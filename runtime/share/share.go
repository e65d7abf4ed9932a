// Package share runs a sandbox's file server, and hands it the trees to serve.
//
// The server is jailed and has no paths. Each tree reaches it as a detached
// mount, so the host's kernel stops ".." at its top and enforces read-only
// even against a server that a guest has taken over.
package share

import (
	"context"
	"errors"
	"os"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/runtime/fdpass"
	"github.com/agentvm/agentvm/runtime/jail"
	"github.com/agentvm/agentvm/runtime/share/exportfs"
)

// Server is a running file server.
type Server struct {
	*jail.Process[request]
	exports atomic.Uint64
	// anchors holds the mount namespace of each export that follows the host, by name.
	anchors sync.Map
}

// Start starts a file server on its end of QEMU's vhost-user socket. It writes its decisions to reports.
func Start(ctx context.Context, socket, reports *os.File) (*Server, error) {
	process, err := role.Start(ctx, confinement, jail.Network{}, socket, reports)
	if err != nil {
		return nil, err
	}
	return &Server{Process: process}, nil
}

// Export shows a tree to the guest, and returns its name in the share's root.
// Names are never used twice, and say nothing of the host.
func (s *Server) Export(ctx context.Context, t Tree) (string, error) {
	root, anchor, err := t.detach()
	if err != nil {
		return "", err
	}
	defer root.Close()
	name := strconv.FormatUint(s.exports.Add(1), 10)
	if anchor != nil {
		s.anchors.Store(name, anchor)
	}
	options := t.Policy
	options.ReadOnly, options.Setuid = t.ReadOnly && !t.WritableSubmounts, t.Setuid
	if t.Held == nil {
		return name, s.Call(ctx, request{Name: name, Options: options}, root)
	}
	held, _, err := Tree{Source: t.Held, Access: Access{ReadOnly: options.ReadOnly}}.detach()
	if err != nil {
		return "", err
	}
	defer held.Close()
	return name, s.Call(ctx, request{Name: name, Options: options}, root, held)
}

// KeepJournal hands the server the parts of a journal that it may use, for the exports that ask for one.
func (s *Server) KeepJournal(ctx context.Context, lease *journal.Lease, limit int64) error {
	segmentsDir, marksFile, err := lease.Files()
	if err != nil {
		return err
	}
	defer fdpass.Close(segmentsDir, marksFile)
	segments, _, err := Tree{Source: segmentsDir}.detach()
	if err != nil {
		return err
	}
	defer segments.Close()
	marks, _, err := Tree{Source: marksFile, Access: Access{ReadOnly: true}}.detach()
	if err != nil {
		return err
	}
	defer marks.Close()
	return s.Call(ctx, request{JournalLimit: limit}, segments, marks)
}

// SetRules replaces an export's.
func (s *Server) SetRules(ctx context.Context, name string, rules exportfs.Rules) error {
	return s.Call(ctx, request{Name: name, Rules: &rules})
}

// AddMountPoints keeps the guest's mounts on some paths in an export in place, whatever the host does to those paths.
func (s *Server) AddMountPoints(ctx context.Context, name string, points []string) error {
	if len(points) == 0 {
		return nil
	}
	return s.Call(ctx, request{Name: name, MountPoints: points})
}

// Finish has the server settle the held files that are open, and stops it.
func (s *Server) Finish() { s.StopAfter(request{Finish: true}) }

// Withdraw takes an export from the guest, and lets go of the host's mount.
func (s *Server) Withdraw(ctx context.Context, name string) error {
	if anchor, ok := s.anchors.LoadAndDelete(name); ok {
		defer anchor.(*os.File).Close()
	}
	return s.Call(ctx, request{Name: name})
}

// CheckKernel fails on a host whose kernel cannot make a detached, read-only mount.
func CheckKernel() error {
	// With no attributes to set, the call does nothing and needs no descriptor.
	if err := unix.MountSetattr(-1, "", 0, &unix.MountAttr{}); errors.Is(err, unix.ENOSYS) {
		return errors.New("the kernel lacks mount_setattr; upgrade to Linux 5.12 or newer")
	}
	return nil
}
