package notify

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/share/wire"
)

// pretend answers a request of the agent's thread, unless it only reads or lets go.
func (r *Relay) pretend(h wire.Header, request, reply [][]byte) (written int, handled bool) {
	p := r.replay.Load()
	if p == nil {
		p = &replay{}
	}
	var (
		out    []byte
		status fuse.Status
	)
	switch h.Opcode {
	case wire.Forget, wire.BatchForget, wire.Release, wire.GetXAttr:
		return 0, false
	case wire.Lookup:
		var found fuse.EntryOut
		found, status = r.lookupBefore(p, entry{Dir: h.Node, Name: readBody(request).name(0)})
		out = wire.Encode(found)
	case wire.GetAttr, wire.SetAttr:
		var attr fuse.AttrOut
		if attr, status = r.files.GetAttr(h.Node); !status.Ok() && (h.Node == p.ghost || h.Node == p.gone) {
			attr, status = fuse.AttrOut{Attr: blank(h.Node, p.isDir || h.Node == p.gone).Attr}, fuse.OK
		}
		out = wire.Encode(attr)
	case wire.Mknod:
		out = wire.Encode(p.ghostEntry())
	case wire.Mkdir:
		out = wire.Encode(r.realOrGhost(p, p.at))
	case wire.Open:
		// No handle has the id 0, so its release does nothing.
		out = wire.Encode(fuse.OpenOut{OpenFlags: fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH})
	case wire.Unlink, wire.Rmdir, wire.Rename:
		// What the kernel has cached may be a new directory of that name, which it
		// would take for dead. This makes it look again.
		if !p.looked.Load() {
			status = fuse.Status(unix.ESTALE)
		}
	default:
		status = fuse.EPERM
	}
	return h.Reply(reply, status, out), true
}

// lookupBefore finds what a name led to before the event.
func (r *Relay) lookupBefore(p *replay, at entry) (fuse.EntryOut, fuse.Status) {
	if at == p.at {
		p.looked.Store(true)
	}
	moved := p.change == api.FileMoved
	switch {
	case at == vanished:
		if out, ok := r.revive(p.gone, true); ok {
			return out, fuse.OK
		}
	case at == p.at && p.change == api.FileCreated:
		return fuse.EntryOut{}, fuse.ENOENT
	case at == p.at && (moved || p.change == api.FileRemoved):
		if out, ok := r.revive(p.left, p.isDir); ok {
			return out, fuse.OK
		}
		if moved && p.isDir {
			return r.realOrGhost(p, p.to), fuse.OK
		}
		return p.ghostEntry(), fuse.OK
	case at == p.to && moved:
		if out, ok := r.revive(p.replaced, p.isDir); ok {
			return out, fuse.OK
		}
		return fuse.EntryOut{}, fuse.ENOENT
	}
	out, status := r.files.Lookup(at)
	if at == p.at && (status == fuse.ENOENT || p.gone != 0) {
		return p.ghostEntry(), fuse.OK // it has gone since, which is a later event
	}
	return out, status
}

func (p *replay) ghostEntry() fuse.EntryOut { return blank(p.ghost, p.isDir) }

// blank returns an empty file or directory that only root can use.
func blank(id uint64, isDir bool) fuse.EntryOut {
	out := fuse.EntryOut{NodeId: id, Attr: fuse.Attr{Ino: id, Mode: unix.S_IFREG, Nlink: 1}}
	if isDir {
		out.Mode = unix.S_IFDIR
	}
	return out
}

// realOrGhost prefers the directory itself, so that processes in it keep their path.
func (r *Relay) realOrGhost(p *replay, at entry) fuse.EntryOut {
	out, status := r.files.Lookup(at)
	if !status.Ok() {
		return p.ghostEntry()
	}
	if !out.IsDir() {
		r.files.Forget(out.NodeId)
		return p.ghostEntry()
	}
	out.SetEntryTimeout(0)
	return out
}

// revive returns a watched node with the link that it has lost, for the guest's
// kernel to take away. That is what ends the watch with IN_DELETE_SELF.
func (r *Relay) revive(id uint64, wantDir bool) (out fuse.EntryOut, ok bool) {
	if _, isDir, known := r.files.EntryOf(id); !known || isDir != wantDir || !r.files.Remember(id) {
		return out, false
	}
	out = blank(id, wantDir)
	// This fails only for a file that nothing has open, whose attributes no longer matter.
	if attr, status := r.files.GetAttr(id); status.Ok() {
		out.Attr = attr.Attr
		out.Nlink++
	}
	return out, true
}
