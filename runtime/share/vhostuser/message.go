package vhostuser

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/agentvm/agentvm/runtime/fdpass"
)

// Virtio is little-endian. vhost-user is native, which is the same on every
// architecture that agentvm runs on.
var le = binary.LittleEndian

type request uint32

const (
	getFeatures         request = 1
	setFeatures         request = 2
	setOwner            request = 3
	resetOwner          request = 4
	setMemTable         request = 5
	setVringNum         request = 8
	setVringAddr        request = 9
	setVringBase        request = 10
	getVringBase        request = 11
	setVringKick        request = 12
	setVringCall        request = 13
	setVringErr         request = 14
	getProtocolFeatures request = 15
	setProtocolFeatures request = 16
	getQueueNum         request = 17
	setVringEnable      request = 18
)

const (
	headerBytes = 12
	maxPayload  = 4096

	flagVersion1  = 1
	flagReply     = 1 << 2
	flagNeedReply = 1 << 3
)

var errShortPayload = errors.New("the payload is too short")

type message struct {
	request request
	flags   uint32
	payload []byte
	files   []*os.File
}

func readMessage(conn *net.UnixConn) (*message, error) {
	header := make([]byte, headerBytes)
	files, err := fdpass.Read(conn, header)
	if err != nil {
		return nil, err
	}
	m := &message{request: request(le.Uint32(header)), flags: le.Uint32(header[4:]), files: files}
	if size := le.Uint32(header[8:]); size > maxPayload {
		err = fmt.Errorf("a vhost-user payload of %d bytes is over the limit of %d", size, maxPayload)
	} else {
		m.payload = make([]byte, size)
		_, err = io.ReadFull(conn, m.payload)
	}
	if err != nil {
		fdpass.Close(files...)
		return nil, err
	}
	return m, nil
}

// takeFile returns the message's descriptor, if it has one, for the caller to close.
func (m *message) takeFile() *os.File {
	if len(m.files) == 0 {
		return nil
	}
	f := m.files[0]
	m.files = m.files[1:]
	return f
}

// answer sends payload, or an acknowledgement if there is none and one was asked for.
func (m *message) answer(conn io.Writer, payload []byte) error {
	if payload == nil {
		if m.flags&flagNeedReply == 0 {
			return nil
		}
		payload = make([]byte, 8)
	}
	_, err := conn.Write(encode(m.request, flagVersion1|flagReply, payload))
	return err
}

func encode(r request, flags uint32, payload []byte) []byte {
	header := le.AppendUint32(le.AppendUint32(nil, uint32(r)), flags)
	return append(le.AppendUint32(header, uint32(len(payload))), payload...)
}
