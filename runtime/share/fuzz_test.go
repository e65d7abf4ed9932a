package share

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"runtime/metrics"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/share/agentlink"
	"github.com/agentvm/agentvm/runtime/share/exportfs"
	"github.com/agentvm/agentvm/runtime/share/lockwait"
	"github.com/agentvm/agentvm/runtime/share/notify"
	"github.com/agentvm/agentvm/runtime/share/sharetest"
	"github.com/agentvm/agentvm/runtime/share/vhostuser"
	"github.com/agentvm/agentvm/runtime/share/wire"
)

// FuzzHandlers sends requests through every layer of the server. Each may allocate only
// so much, none reaches the file outside, and no descriptor outlasts the export.
// The input is a list of requests: an opcode, a node, a length, and that much body.
func FuzzHandlers(f *testing.F) {
	le := binary.LittleEndian
	request := func(opcode wire.Opcode, node byte, name string, words ...uint64) []byte {
		body, _ := binary.Append(nil, le, words)
		return slices.Concat([]byte{byte(opcode), node, byte(len(body) + len(name))}, body, []byte(name))
	}
	const opRead, opInit, opOpenDir, opReadDir, opSyncFS = 15, 26, 27, 28, 50
	start := slices.Concat(request(opInit, 0, "", 31<<32|7, 0), request(wire.Lookup, 1, "rw\x00"))
	f.Add(slices.Concat(request(wire.Create, 2, "n\x00", unix.O_RDWR, 0), request(wire.SetLkW, 3, "", 1, 0, 0, 0, unix.F_WRLCK, 1),
		request(opRead, 3, "", 1, 0, 1<<32-1, 0, 0), request(wire.Rename, 2, "n\x00out\x00", 2), request(wire.Release, 3, "", 1, 2, 0)))
	f.Add(slices.Concat(request(wire.Lookup, 2, "out\x00"), request(wire.Open, 3, "", unix.O_RDWR), request(wire.GetXAttr, 2, "user.a\x00", 1<<32-1),
		request(opOpenDir, 2, "", 0), request(opReadDir, 2, "", 1, 0, 4096, 0, 0), request(wire.BatchForget, 0, "", 1<<32-1, 3, 1)))
	tree := sharetest.NewTree(f, map[string]string{"secret": "SECRET", "rw/out": sharetest.LinkTo + "../secret"})
	reply := make([]byte, 8192)
	f.Fuzz(func(t *testing.T, input []byte) {
		descriptors, server, link := countDescriptors(t), exportfs.NewServer(64, audit.NewReporter(io.Discard)), agentlink.New()
		root, err := os.Open(tree.Dir + "/rw")
		if err != nil {
			t.Fatal(err)
		}
		err = server.Export("rw", root, nil, exportfs.Options{})
		if root.Close(); err != nil {
			t.Fatal(err)
		}
		handle := lockwait.New(notify.New(server, link).Handle, link).Handle
		clear(reply)
		for input = slices.Concat(start, input); len(input) >= 3; {
			opcode, node, body := wire.Opcode(input[0]), uint64(input[1]), input[3:min(len(input), 3+int(input[2]))]
			if input = input[3+len(body):]; opcode == opSyncFS || opcode == wire.Fallocate {
				continue // these would flush or fill the machine's disk
			}
			header := le.AppendUint32(le.AppendUint32(nil, uint32(wire.HeaderBytes+len(body))), uint32(opcode))
			header = append(le.AppendUint64(le.AppendUint64(header, 1), node), make([]byte, 16)...)
			before := allocated()
			n, _ := handle([][]byte{header, body}, [][]byte{reply[:100], reply[100:]})
			if took := allocated() - before; took > 2*vhostuser.MaxChainBytes || n > len(reply) || bytes.Contains(reply, []byte("SECRET")) {
				t.Fatalf("opcode %d allocated %d bytes, and answered with %d: %.100q", opcode, took, n, reply)
			}
		}
		server.Withdraw("rw")
		changed := tree.Changed()
		if tree.Repair(t, changed); slices.Contains(changed, "secret") || slices.Contains(changed, "./") {
			t.Errorf("%q have changed", changed)
		}
		if got := countDescriptors(t); got > descriptors {
			t.Errorf("%d descriptors outlast the export", got-descriptors)
		}
	})
}

// allocated returns the bytes so far. Unlike runtime.ReadMemStats it does not stop the world, and so counts small objects a little late.
func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func countDescriptors(t *testing.T) int {
	// Since Linux 6.2 that is the directory's size.
	if info, err := os.Stat("/proc/self/fd"); err == nil && info.Size() > 0 {
		return int(info.Size())
	}
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(entries)
}
