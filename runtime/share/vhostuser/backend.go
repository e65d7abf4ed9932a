// Package vhostuser is the back end of a vhost-user device with split
// virtqueues, as QEMU's vhost-user specification and virtio 1.2 describe it.
//
// It leaves out what a file system without migration has no use for: packed
// rings, dirty-page logs and back-end requests. Everything in guest memory is
// read once and checked, and the first violation ends the device.
package vhostuser

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	"github.com/agentvm/agentvm/runtime/fdpass"
)

// Handler serves one descriptor chain and returns how many bytes of reply it
// wrote. Calls run concurrently. The slices are guest memory, which can change
// at any moment, and must not be kept.
//
// A handler that cannot answer yet returns a channel, and gets the chain again
// when that is closed. Meanwhile the chain holds up nothing else.
type Handler func(request, reply [][]byte) (written int, again <-chan struct{})

const (
	featureIndirectDescriptors = 1 << 28
	featureProtocolFeatures    = 1 << 30
	featureVersion1            = 1 << 32
	features                   = featureIndirectDescriptors | featureProtocolFeatures | featureVersion1

	protocolMultiQueue = 1 << 0
	protocolReplyAck   = 1 << 3
	protocolFeatures   = protocolMultiQueue | protocolReplyAck
)

// backend belongs to the goroutine in Serve.
type backend struct {
	memory memory
	queues []*queue
}

// Serve runs a device with the given number of queues. It returns nil when the
// front end hangs up, and an error when it or the guest breaks the protocol.
func Serve(conn *net.UnixConn, queues int, handler Handler) error {
	var (
		once  sync.Once
		cause error
	)
	fail := func(err error) {
		once.Do(func() { cause = err })
		conn.Close()
	}
	b := newBackend(queues, handler, fail)
	fail(b.converse(conn))
	b.reset()
	if errors.Is(cause, io.EOF) {
		return nil
	}
	return cause
}

func newBackend(queues int, handler Handler, fail func(error)) *backend {
	b := &backend{}
	for range queues {
		b.queues = append(b.queues, &queue{handler: handler, fail: fail})
	}
	return b
}

func (b *backend) converse(conn *net.UnixConn) error {
	for {
		m, err := readMessage(conn)
		if err != nil {
			return err
		}
		reply, err := b.handle(m)
		fdpass.Close(m.files...)
		if err != nil {
			return fmt.Errorf("vhost-user request %d: %w", m.request, err)
		}
		if err := m.answer(conn, reply); err != nil {
			return err
		}
	}
}

// handle returns the payload of the reply, for the requests that have one.
func (b *backend) handle(m *message) ([]byte, error) {
	switch m.request {
	case getFeatures:
		return le.AppendUint64(nil, features), nil
	case getProtocolFeatures:
		return le.AppendUint64(nil, protocolFeatures), nil
	case getQueueNum:
		return le.AppendUint64(nil, uint64(len(b.queues))), nil
	case setFeatures, setProtocolFeatures, setOwner, setVringErr:
		// The rings work the same whichever of the offered features are taken.
		return nil, nil
	case setVringEnable:
		// Front ends differ in whether they send it, so a ring runs from its kick
		// descriptor to GET_VRING_BASE.
		return nil, nil
	case resetOwner:
		b.reset()
		return nil, nil
	case setMemTable:
		return nil, b.setMemory(m)
	case setVringNum, setVringAddr, setVringBase, getVringBase, setVringKick, setVringCall:
		return b.handleQueue(m)
	}
	return nil, errors.New("not supported")
}

// handleQueue changes a queue while it stands still.
func (b *backend) handleQueue(m *message) (reply []byte, err error) {
	if len(m.payload) < 8 {
		return nil, errShortPayload
	}
	index, value := m.payload[0], le.Uint32(m.payload[4:])
	if int(index) >= len(b.queues) {
		return nil, fmt.Errorf("no queue %d", index)
	}
	q := b.queues[index]
	q.pause()
	switch m.request {
	case setVringNum:
		q.size = value
	case setVringBase:
		if q.next != uint16(value) {
			q.next, q.due = uint16(value), nil
		}
	case setVringAddr:
		if len(m.payload) < 32 {
			return nil, errShortPayload
		}
		q.addresses = ringAddresses{table: le.Uint64(m.payload[8:]), used: le.Uint64(m.payload[16:]), available: le.Uint64(m.payload[24:])}
	case setVringCall:
		err = replace(&q.call, m.takeFile())
	case setVringKick:
		if err = replace(&q.kick, m.takeFile()); err == nil && q.kick == nil {
			err = errors.New("a queue without a kick descriptor is not supported")
		}
	default: // getVringBase
		err = replace(&q.kick, nil)
		reply = le.AppendUint32(le.AppendUint32(nil, uint32(index)), uint32(q.next))
	}
	if err != nil {
		return nil, err
	}
	return reply, q.resume(b.memory)
}

func (b *backend) setMemory(m *message) error {
	mapped, err := mapMemory(m.payload, m.files)
	if err != nil {
		return err
	}
	for _, q := range b.queues {
		q.pause()
	}
	b.memory.unmap()
	b.memory = mapped
	for _, q := range b.queues {
		if err := q.resume(mapped); err != nil {
			return err
		}
	}
	return nil
}

func (b *backend) reset() {
	for _, q := range b.queues {
		q.pause()
		q.kick.close()
		q.call.close()
		q.kick, q.call, q.due = nil, nil, nil
	}
	b.memory.unmap()
	b.memory = nil
}

// replace takes f, which may be nil.
func replace(slot **eventFD, f *os.File) (err error) {
	(*slot).close()
	*slot, err = adopt(f)
	return err
}
