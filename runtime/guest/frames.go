package guest

import (
	"encoding/binary"
	"errors"
	"io"
)

// From yamux's specification.
const (
	frameHeaderBytes  = 12
	frameData         = 0
	frameWindowUpdate = 1
	flagSYN           = 1
)

var errUnaskedFrame = errors.New("the guest sent a frame that the host did not ask for")

// frameFilter lets only the traffic of the host's own streams through to yamux,
// whose windows bound it. yamux would spend memory on every ping and new stream.
type frameFilter struct {
	io.ReadWriteCloser
	header []byte
	// body is how much of a data frame is still to come.
	body uint32
}

func (f *frameFilter) Read(p []byte) (int, error) {
	n, err := f.ReadWriteCloser.Read(p)
	for rest := p[:n]; len(rest) > 0; {
		if f.body > 0 {
			skip := min(f.body, uint32(len(rest)))
			f.body, rest = f.body-skip, rest[skip:]
			continue
		}
		take := min(frameHeaderBytes-len(f.header), len(rest))
		if f.header, rest = append(f.header, rest[:take]...), rest[take:]; len(f.header) < frameHeaderBytes {
			break
		}
		kind, flags := f.header[1], binary.BigEndian.Uint16(f.header[2:])
		if kind != frameData && kind != frameWindowUpdate || flags&flagSYN != 0 {
			return 0, errUnaskedFrame
		}
		if kind == frameData {
			f.body = binary.BigEndian.Uint32(f.header[8:])
		}
		f.header = f.header[:0]
	}
	return n, err
}
