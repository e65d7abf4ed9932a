// Package wire reads and writes the little of FUSE that is handled ahead of the
// file system. What it reads is a copy, since a request is guest memory.
package wire

import (
	"encoding/binary"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// Opcode is a kind of request.
type Opcode uint32

// From the kernel's fuse.h.
const (
	Lookup        Opcode = 1
	Forget        Opcode = 2
	GetAttr       Opcode = 3
	SetAttr       Opcode = 4
	Readlink      Opcode = 5
	Symlink       Opcode = 6
	Mknod         Opcode = 8
	Mkdir         Opcode = 9
	Unlink        Opcode = 10
	Rmdir         Opcode = 11
	Rename        Opcode = 12
	Link          Opcode = 13
	Open          Opcode = 14
	Write         Opcode = 16
	Release       Opcode = 18
	SetXAttr      Opcode = 21
	GetXAttr      Opcode = 22
	RemoveXAttr   Opcode = 24
	SetLk         Opcode = 32
	SetLkW        Opcode = 33
	Create        Opcode = 35
	BatchForget   Opcode = 42
	Fallocate     Opcode = 43
	Rename2       Opcode = 45
	CopyFileRange Opcode = 47
)

// The lengths of what starts a request and a reply.
const (
	HeaderBytes      = 40
	ReplyHeaderBytes = 16
)

var le = binary.LittleEndian

// Header starts a request.
type Header struct {
	Opcode       Opcode
	Unique, Node uint64
	// Thread is the caller's id in the guest.
	Thread uint32
}

// ReadHeader takes what a short request lacks for zeros.
func ReadHeader(request [][]byte) Header {
	var b [HeaderBytes]byte
	Read(b[:], request)
	return Header{Opcode: Opcode(le.Uint32(b[4:])), Unique: le.Uint64(b[8:]), Node: le.Uint64(b[16:]), Thread: le.Uint32(b[32:])}
}

// Read copies the start of a request to buf, and returns the part that it filled.
func Read(buf []byte, request [][]byte) []byte {
	n := 0
	for _, piece := range request {
		if n += copy(buf[n:], piece); n == len(buf) {
			break
		}
	}
	return buf[:n]
}

// Encode returns the bytes of one of go-fuse's structs.
func Encode[T fuse.EntryOut | fuse.AttrOut | fuse.OpenOut](value T) []byte {
	b, _ := binary.Append(nil, le, value) // each has a fixed size
	return b
}

// Reply answers the request, and returns how much it wrote. Only success has a body.
func (h Header) Reply(reply [][]byte, status fuse.Status, body []byte) (written int) {
	if !status.Ok() {
		body = nil
	}
	out := le.AppendUint32(nil, uint32(ReplyHeaderBytes+len(body)))
	out = append(le.AppendUint64(le.AppendUint32(out, uint32(-status)), h.Unique), body...)
	for _, piece := range reply {
		written += copy(piece, out[written:])
	}
	return written
}

// StatusOf returns the outcome in a reply's header.
func StatusOf(header [ReplyHeaderBytes]byte) fuse.Status { return -fuse.Status(le.Uint32(header[4:])) }
