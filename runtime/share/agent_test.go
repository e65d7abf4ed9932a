package share

import (
	"encoding/binary"
	"io"
	"os"
	"slices"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/share/exportfs"
	"github.com/agentvm/agentvm/runtime/share/wire"
)

func TestWithdrawEndsAWaitForALock(t *testing.T) {
	file, err := os.Create(t.TempDir() + "/lock")
	server := exportfs.NewServer(64, audit.NewReporter(io.Discard))
	if err != nil {
		t.Fatal(err)
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		t.Fatal(err)
	}
	if err := server.Export("lock", file, nil, exportfs.Options{}); err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	handle, _ := withAgent(server)
	le := binary.LittleEndian
	send := func(opcode wire.Opcode, node uint64, body ...uint64) (first uint64, status fuse.Status, waits bool) {
		request, _ := binary.Append(nil, le, slices.Concat([]uint64{uint64(opcode)<<32 | uint64(wire.HeaderBytes+8*len(body)), 1, node, 0, 0}, body))
		reply := make([]byte, 256)
		_, again := handle([][]byte{request}, [][]byte{reply})
		return le.Uint64(reply[wire.ReplyHeaderBytes:]), wire.StatusOf([wire.ReplyHeaderBytes]byte(reply)), again != nil
	}
	const opInit = 26
	send(opInit, 0, 31<<32|7, 0)
	node, _, _ := send(wire.Lookup, fuse.FUSE_ROOT_ID, le.Uint64([]byte("lock\x00\x00\x00\x00")))
	opened, _, _ := send(wire.Open, node, unix.O_RDONLY)
	lock := []uint64{opened, 0, 0, 0, unix.F_RDLCK, fuse.LK_FLOCK}
	if _, status, waits := send(wire.SetLkW, node, lock...); !waits {
		t.Fatalf("the lock did not wait, and got %v", status)
	}
	server.Withdraw("lock")
	if _, status, waits := send(wire.SetLkW, node, lock...); waits || status != fuse.EBADF {
		t.Errorf("after the withdrawal it got %v, and waits: %v", status, waits)
	}
}
