package vhostuser

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"
)

// Bounds on what a guest can make the back end do at once.
const (
	maxQueueSize = 1024
	// MaxChainBytes bounds each direction of a request.
	MaxChainBytes = 2 << 20
	// maxChainLength is the most that readv takes.
	maxChainLength = 1024
)

const (
	descriptorBytes = 16
	flagNext        = 1
	flagWrite       = 2
	flagIndirect    = 4
)

var errOverfull = errors.New("the guest offered more requests than its queue holds")

type ringAddresses struct{ table, used, available uint64 }

// ring is a split virtqueue in guest memory.
type ring struct {
	memory                 memory
	size                   uint16
	table, available, used []byte

	mu        sync.Mutex
	usedIndex uint16 // guarded by mu
}

func newRing(m memory, a ringAddresses, size uint32) (*ring, error) {
	if size == 0 || size > maxQueueSize || size&(size-1) != 0 {
		return nil, fmt.Errorf("queue size %d is not a power of two up to %d", size, maxQueueSize)
	}
	table, tableErr := m.ringPart(a.table, descriptorBytes*size)
	available, availableErr := m.ringPart(a.available, 4+2*size)
	used, usedErr := m.ringPart(a.used, 4+8*size)
	if err := errors.Join(tableErr, availableErr, usedErr); err != nil {
		return nil, err
	}
	return &ring{memory: m, size: uint16(size), table: table, available: available, used: used, usedIndex: loadIndex(used)}, nil
}

// header is the word that holds a ring's 16-bit flags and index. Go has no
// narrower atomics, and these accesses are the ring's memory barriers.
func header(part []byte) *uint32 { return (*uint32)(unsafe.Pointer(&part[0])) }

func loadIndex(part []byte) uint16 { return uint16(atomic.LoadUint32(header(part)) >> 16) }

// chain is one request.
type chain struct {
	head           uint16
	request, reply [][]byte
}

// offered returns how many chains the guest says there are from position next on.
func (r *ring) offered(next uint16) uint16 { return loadIndex(r.available) - next }

func (r *ring) headAt(position uint16) uint16 { return le.Uint16(r.available[4+2*(position%r.size):]) }

// follow collects the buffers of the chain that starts at c.head.
func (r *ring) follow(c *chain) (err error) {
	var requestBytes, replyBytes uint64
	c.request, c.reply = c.request[:0], c.reply[:0]
	table, index, indirect := r.table, int(c.head), false
	for range maxChainLength {
		if (index+1)*descriptorBytes > len(table) {
			return fmt.Errorf("descriptor %d is outside its table", index)
		}
		d := [descriptorBytes]byte(table[index*descriptorBytes:])
		address, length, flags := le.Uint64(d[:]), le.Uint32(d[8:]), le.Uint16(d[12:])
		switch {
		case flags&flagIndirect != 0:
			if indirect {
				return errors.New("an indirect table holds another")
			}
			if table, err = r.indirectTable(address, length); err != nil {
				return err
			}
			index, indirect = 0, true
			continue
		case flags&flagWrite != 0:
			replyBytes += uint64(length)
			c.reply, err = r.memory.appendBuffer(c.reply, address, length)
		case len(c.reply) > 0:
			return errors.New("a request buffer follows a reply buffer")
		default:
			requestBytes += uint64(length)
			c.request, err = r.memory.appendBuffer(c.request, address, length)
		}
		if max(requestBytes, replyBytes) > MaxChainBytes {
			return fmt.Errorf("a chain is over the limit of %d bytes", MaxChainBytes)
		}
		if err != nil || flags&flagNext == 0 {
			return err
		}
		index = int(le.Uint16(d[14:]))
	}
	return fmt.Errorf("a chain loops, or has more than %d descriptors", maxChainLength)
}

func (r *ring) indirectTable(address uint64, length uint32) ([]byte, error) {
	pieces, err := r.memory.appendBuffer(nil, address, length)
	if err != nil || len(pieces) != 1 {
		return nil, errors.New("an indirect table is not in one piece of guest memory")
	}
	return pieces[0], nil
}

// complete hands a chain back.
func (r *ring) complete(c *chain, written int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	element := r.used[4+8*int(r.usedIndex%r.size):]
	le.PutUint32(element, uint32(c.head))
	le.PutUint32(element[4:], uint32(written))
	r.usedIndex++
	atomic.StoreUint32(header(r.used), uint32(r.usedIndex)<<16)
}
