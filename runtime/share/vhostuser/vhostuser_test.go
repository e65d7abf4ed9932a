package vhostuser

import (
	"bytes"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/fdpass"
)

// The test guest's memory: a ring of eight, and then buffers. QEMU sees it at frontEndBase.
const (
	ramBytes     = 16 << 10
	frontEndBase = 0x7000_0000
	ringSize     = 8
	availableAt  = 128
	usedAt       = 160
	buffersAt    = 256
)

func descriptor(address uint64, length uint32, flags, next uint16) []byte {
	return le.AppendUint16(le.AppendUint16(le.AppendUint32(le.AppendUint64(nil, address), length), flags), next)
}

func words(values ...uint64) (payload []byte) {
	for _, v := range values {
		payload = le.AppendUint64(payload, v)
	}
	return payload
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// frontEnd plays QEMU and the guest.
type frontEnd struct {
	t          testing.TB
	conn       *net.UnixConn
	memory     *os.File
	ram        []byte
	kick, call *os.File
	served     chan error
}

func eventFile(t testing.TB) *os.File {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	must(t, err)
	return os.NewFile(uintptr(fd), "event")
}

func shout(request, reply [][]byte) (written int, again <-chan struct{}) {
	for _, piece := range reply {
		written += copy(piece, bytes.ToUpper(bytes.Join(request, nil))[written:])
	}
	return written, nil
}

func start(t testing.TB) *frontEnd { return startWith(t, shout) }

func startWith(t testing.TB, handler Handler) *frontEnd {
	conn, theirs, err := fdpass.ConnPair()
	must(t, err)
	backend, err := fdpass.Conn(theirs)
	must(t, err)
	fd, err := unix.MemfdCreate("ram", unix.MFD_CLOEXEC)
	must(t, err)
	must(t, unix.Ftruncate(fd, ramBytes))
	f := &frontEnd{t: t, conn: conn, memory: os.NewFile(uintptr(fd), "ram"), kick: eventFile(t), call: eventFile(t), served: make(chan error, 1)}
	f.ram, err = unix.Mmap(fd, 0, ramBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	t.Cleanup(func() {
		conn.Close()
		fdpass.Close(f.memory, f.kick, f.call)
		must(t, unix.Munmap(f.ram))
	})
	go func() { f.served <- Serve(backend, 1, handler) }()
	f.ask(setMemTable, words(1, 0, ramBytes, frontEndBase, 0), f.memory)
	f.ask(setVringNum, words(ringSize<<32))
	f.ask(setVringAddr, words(0, frontEndBase, frontEndBase+usedAt, frontEndBase+availableAt, 0))
	f.ask(setVringCall, words(0), f.call)
	f.ask(setVringKick, words(0), f.kick)
	return f
}

func (f *frontEnd) ask(r request, payload []byte, files ...*os.File) []byte {
	f.t.Helper()
	must(f.t, fdpass.Write(f.conn, encode(r, flagVersion1|flagNeedReply, payload), files...))
	reply, err := readMessage(f.conn)
	must(f.t, err)
	return reply.payload
}

// offer makes the chain at descriptor 0 the guest's count-th request.
func (f *frontEnd) offer(count uint16, descriptors ...[]byte) {
	copy(f.ram, slices.Concat(descriptors...))
	atomic.StoreUint32(header(f.ram[availableAt:]), uint32(count)<<16|1) // with "no interrupt" set
	_, err := f.kick.Write(words(1))
	must(f.t, err)
}

func TestRequestsAreServed(t *testing.T) {
	f := start(t)
	copy(f.ram[buffersAt:], "hello")
	direct := [][]byte{descriptor(buffersAt, 2, flagNext, 1), descriptor(buffersAt+2, 3, flagNext, 2), descriptor(1024, 100, flagWrite, 0)}
	copy(f.ram[2048:], slices.Concat(direct...))
	for count := range uint16(3 * ringSize) {
		clear(f.ram[1024:1100])
		if count%2 == 0 {
			f.offer(count+1, direct...)
		} else {
			f.offer(count+1, descriptor(2048, 3*descriptorBytes, flagIndirect, 0))
		}
		_, err := f.call.Read(make([]byte, 8))
		must(t, err)
		used := loadIndex(f.ram[usedAt:])
		length := le.Uint32(f.ram[usedAt+4+8*(count%ringSize)+4:])
		if got := string(f.ram[1024 : 1024+length]); used != count+1 || got != "HELLO" {
			t.Fatalf("request %d: the used index is %d and the reply %q", count, used, got)
		}
		// QEMU sends a new table whenever the guest's memory map changes.
		f.ask(setMemTable, words(1, 0, ramBytes, frontEndBase, 0), f.memory)
	}
	if got, want := f.ask(getVringBase, words(0)), words(3*ringSize<<32); !bytes.Equal(got, want) {
		t.Errorf("the ring stopped at %x, want %x", got, want)
	}
	f.conn.Close()
	must(t, <-f.served)
}

func TestMalformedChainEndsTheDevice(t *testing.T) {
	for want, descriptors := range map[string][][]byte{
		"loops":                {descriptor(buffersAt, 1, flagNext, 0)},
		"outside its table":    {descriptor(buffersAt, 1, flagNext, ringSize)},
		"outside guest memory": {descriptor(ramBytes-1, 2, 0, 0)},
		"0xffffffffffffffff":   {descriptor(1<<64-1, 2, 0, 0)},
		"over the limit":       {descriptor(0, ramBytes, flagWrite|flagNext, 0)},
		"follows a reply":      {descriptor(buffersAt, 1, flagWrite|flagNext, 1), descriptor(buffersAt, 1, 0, 0)},
		"holds another":        {descriptor(0, descriptorBytes, flagIndirect, 0)},
	} {
		f := start(t)
		f.offer(1, descriptors...)
		if err := <-f.served; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMemoryPastItsFileIsRefused(t *testing.T) {
	f := start(t)
	must(t, fdpass.Write(f.conn, encode(setMemTable, flagVersion1, words(1, 0, ramBytes, frontEndBase, 4096)), f.memory))
	if err := <-f.served; err == nil || !strings.Contains(err.Error(), "larger than its file") {
		t.Errorf("got %v", err)
	}
}

func FuzzRing(f *testing.F) {
	seed := make([]byte, 512)
	copy(seed, slices.Concat(descriptor(250, 20, flagNext, 1), descriptor(32, 16, flagIndirect, 0), descriptor(300, 8, flagWrite, 0)))
	seed[availableAt+2] = 1
	f.Add(seed)
	f.Fuzz(func(t *testing.T, contents []byte) {
		ram := make([]byte, 512)
		copy(ram, contents)
		m := memory{{data: ram[:buffersAt]}, {guest: buffersAt, frontEnd: buffersAt, data: ram[buffersAt:]}}
		r, err := newRing(m, ringAddresses{available: availableAt, used: usedAt}, ringSize)
		must(t, err)
		for next := range uint16(ringSize) {
			c := &chain{head: r.headAt(next)}
			if r.offered(next) == 0 || r.follow(c) != nil {
				return
			}
			if n := len(slices.Concat(slices.Concat(c.request, c.reply)...)); n > 2*MaxChainBytes {
				t.Fatalf("a chain of %d bytes was accepted", n)
			}
			r.complete(c, 0)
		}
	})
}

// Whatever a front end sends, the back end ends when it hangs up.
func FuzzMessages(f *testing.F) {
	f.Add(slices.Concat(encode(getFeatures, flagVersion1, nil), encode(setVringNum, flagVersion1, words(4<<32)), encode(resetOwner, 0, nil)))
	f.Add(encode(setVringAddr, flagVersion1, words(0, frontEndBase+1, frontEndBase+ramBytes-1, 0, 0)))
	f.Fuzz(func(t *testing.T, data []byte) {
		front := start(t)
		go func() { _, _ = io.Copy(io.Discard, front.conn) }()
		_, _ = front.conn.Write(data)
		_ = front.conn.CloseWrite()
		t.Log(<-front.served)
	})
}
