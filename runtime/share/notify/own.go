package notify

import (
	"bytes"
	"encoding/binary"
	"maps"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/share/wire"
)

// maxRecent bounds the guest's changes that are kept from one survey to the next.
const maxRecent = 1 << 14

// ownChanges are the guest's, of which its kernel has told the watchers already.
// inotify does not say who made a change, but it queues the event within the
// system call. So an event is the guest's if it comes during a request for that name.
type ownChanges struct {
	underWay map[entry]int
	// recent holds when each last ended, and overrun when one did not fit.
	recent  map[entry]time.Time
	overrun time.Time
}

// changedBy returns the entries for which a request can raise events on the host.
func (r *Relay) changedBy(h wire.Header, request [][]byte) []entry {
	switch h.Opcode {
	case wire.SetAttr, wire.Write, wire.SetXAttr, wire.RemoveXAttr, wire.Fallocate:
		return r.entriesOf(h.Node)
	case wire.Release:
		// The handle 0 is a replay's.
		if b := readBody(request); b.word(0) != 0 && b.word(1)&unix.O_ACCMODE != unix.O_RDONLY {
			return r.entriesOf(h.Node)
		}
	case wire.CopyFileRange:
		return r.entriesOf(readBody(request).word(2))
	case wire.Symlink, wire.Unlink, wire.Rmdir:
		return []entry{{Dir: h.Node, Name: readBody(request).name(0)}}
	case wire.Mkdir, wire.Link:
		return []entry{{Dir: h.Node, Name: readBody(request).name(8)}}
	case wire.Mknod, wire.Create:
		return []entry{{Dir: h.Node, Name: readBody(request).name(16)}}
	case wire.Rename, wire.Rename2:
		b, start := readBody(request), 8
		if h.Opcode == wire.Rename2 {
			start = 16
		}
		from := b.name(start)
		return []entry{{Dir: h.Node, Name: from}, {Dir: b.word(0), Name: b.name(start + len(from) + 1)}}
	default:
	}
	return nil
}

func (r *Relay) entriesOf(id uint64) []entry {
	at, _, _ := r.files.EntryOf(id) // a request for an unknown node changes nothing
	return []entry{at, {Dir: id}}
}

// body is the start of what follows a request's header, padded with zeros.
type body []byte

func readBody(request [][]byte) body {
	buf := make([]byte, wire.HeaderBytes+16+2*(unix.NAME_MAX+1))
	wire.Read(buf, request)
	return buf[wire.HeaderBytes:]
}

func (b body) word(i int) uint64 { return binary.LittleEndian.Uint64(b[8*i:]) }

func (b body) name(offset int) string {
	name, _, _ := bytes.Cut(b[min(offset, len(b)):], []byte{0})
	return string(name)
}

func (r *Relay) beginOwn(changed []entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.drain() // what came before is the host's
	for _, at := range changed {
		r.own.underWay[at]++
	}
}

func (r *Relay) endOwn(changed []entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.drain()
	now := time.Now()
	for _, at := range changed {
		if r.own.underWay[at]--; r.own.underWay[at] == 0 {
			delete(r.own.underWay, at)
		}
		if len(r.own.recent) < maxRecent {
			r.own.recent[at] = now
		} else {
			r.own.overrun = now
		}
	}
}

// changedSince reports whether the guest may have changed an entry since then.
func (o *ownChanges) changedSince(at entry, then time.Time) bool {
	return o.underWay[at] > 0 || o.recent[at].After(then) || o.overrun.After(then)
}

// forgetOwn drops what no later survey will ask about.
func (r *Relay) forgetOwn(survey time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.own.recent, func(_ entry, ended time.Time) bool { return ended.Before(survey.Add(-clockTick)) })
}
