package jail

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/agentvm/agentvm/runtime/fdpass"
)

// A message is a 32-bit length and that much JSON.
const (
	lengthBytes = 4
	maxRequest  = 4 << 20
	maxReply    = 16 << 10
)

// reply answers each request. Error is empty on success.
type reply struct{ Error string }

func send[T any](conn *net.UnixConn, value T, files ...*os.File) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return fdpass.Write(conn, append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...), files...)
}

func receive[T any](conn *net.UnixConn, limit uint32) (value T, files []*os.File, err error) {
	header := make([]byte, lengthBytes)
	if files, err = fdpass.Read(conn, header); err != nil {
		return value, nil, err
	}
	if length := binary.BigEndian.Uint32(header); length > limit {
		err = fmt.Errorf("a message of %d bytes is over the limit of %d", length, limit)
	} else {
		body := make([]byte, length)
		if _, err = io.ReadFull(conn, body); err == nil {
			err = json.Unmarshal(body, &value)
		}
	}
	if err != nil {
		fdpass.Close(files...)
		return value, nil, err
	}
	return value, files, nil
}
