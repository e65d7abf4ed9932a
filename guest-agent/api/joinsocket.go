package api

import (
	"encoding/binary"
	"io"
	"math"
	"net"
	"sync"
)

// JoinSocket is [Join] for both ends of a forwarded socket. A stream can end in only one way, and
// a socket's peer must learn of two. So the bytes go in pieces, each after its length: an empty
// piece says that no more will come, and the stream's end that no more will be taken either.
func JoinSocket(stream net.Conn, conn HalfCloser) {
	received, sent := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(sent)
		sendPieces(stream, conn)
		<-received
		stream.Close()
	}()
	endReceiving := sync.OnceFunc(func() { close(received) })
	for to := (&sink{conn, endReceiving}); ; {
		var size uint16
		if binary.Read(stream, binary.BigEndian, &size) != nil {
			break
		}
		if size == 0 {
			_ = conn.CloseWrite()
			endReceiving()
		} else if _, err := io.CopyN(to, stream, int64(size)); err != nil {
			break
		}
	}
	conn.Close()
	endReceiving()
	<-sent
}

func sendPieces(stream io.Writer, conn io.Reader) {
	piece := make([]byte, 2+math.MaxInt16)
	for {
		n, _ := conn.Read(piece[2:]) // an error ends the direction, as the end of the data does
		binary.BigEndian.PutUint16(piece, uint16(max(n, 0)))
		if _, err := stream.Write(piece[:2+max(n, 0)]); err != nil || n <= 0 {
			return
		}
	}
}

// sink takes all, so that the other end is never left writing into a full window.
type sink struct {
	conn   io.Writer
	failed func()
}

func (s *sink) Write(data []byte) (int, error) {
	if _, err := s.conn.Write(data); err != nil {
		s.failed()
	}
	return len(data), nil
}
