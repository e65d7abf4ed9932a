package share

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/share/agentlink"
	"github.com/agentvm/agentvm/runtime/share/exportfs"
	"github.com/agentvm/agentvm/runtime/share/lockwait"
	"github.com/agentvm/agentvm/runtime/share/notify"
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
	f.Fuzz(func(t *testing.T, input []byte) {
		host := t.TempDir()
		err := errors.Join(os.WriteFile(host+"/secret", []byte("SECRET"), 0o600), os.Mkdir(host+"/rw", 0o755), os.Symlink("../secret", host+"/rw/out"))
		root, openErr := os.Open(host + "/rw")
		descriptors, server, link := countDescriptors(t)-1, exportfs.NewServer(64, audit.NewReporter(io.Discard)), agentlink.New()
		if err := errors.Join(err, openErr, server.Export("rw", root, nil, exportfs.Options{}), root.Close()); err != nil {
			t.Fatal(err)
		}
		handle := lockwait.New(notify.New(server, link).Handle, link).Handle
		reply := make([]byte, 8192)
		for input = slices.Concat(start, input); len(input) >= 3; {
			opcode, node, body := wire.Opcode(input[0]), uint64(input[1]), input[3:min(len(input), 3+int(input[2]))]
			if input = input[3+len(body):]; opcode == opSyncFS || opcode == wire.Fallocate {
				continue // these would flush or fill the machine's disk
			}
			header := le.AppendUint32(le.AppendUint32(nil, uint32(wire.HeaderBytes+len(body))), uint32(opcode))
			header = append(le.AppendUint64(le.AppendUint64(header, 1), node), make([]byte, 16)...)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			n, _ := handle([][]byte{header, body}, [][]byte{reply[:100], reply[100:]})
			runtime.ReadMemStats(&after)
			if took := after.TotalAlloc - before.TotalAlloc; took > 2*vhostuser.MaxChainBytes || n > len(reply) || bytes.Contains(reply, []byte("SECRET")) {
				t.Fatalf("opcode %d allocated %d bytes, and answered with %d: %.100q", opcode, took, n, reply)
			}
		}
		server.Withdraw("rw")
		if got, err := os.ReadFile(host + "/secret"); string(got) != "SECRET" {
			t.Errorf("the file outside holds %q (%v)", got, err)
		}
		if got := countDescriptors(t); got > descriptors {
			t.Errorf("%d descriptors outlast the export", got-descriptors)
		}
	})
}

func countDescriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(entries)
}
