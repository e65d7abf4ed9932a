// Package assist does for the file server what the guest's virtio-fs driver does
// not: it reports signals to threads that wait for a lock, finds inotify watches,
// and raises the events of the host's changes. It acts only when asked.
package assist

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// Serve answers questions until the stream ends.
func Serve(stream net.Conn) {
	defer stream.Close()
	// The server knows a replay by its thread, which therefore does nothing else.
	runtime.LockOSThread()
	questions, answers := json.NewDecoder(stream), json.NewEncoder(stream)
	for {
		var q api.ShareQuestion
		if questions.Decode(&q) != nil {
			return
		}
		a := api.ShareAnswer{Replayer: uint32(unix.Gettid())}
		a.Signalled = slices.DeleteFunc(q.Threads, func(thread uint32) bool { return !signalled(thread) })
		if q.Watches {
			a.Watched = watchedNodes()
		}
		if q.Replay != nil {
			_ = replay(q.Replay) // it fails if the file has changed again, which is another event
		}
		if answers.Encode(a) != nil {
			return
		}
	}
}

// signalled reports whether a thread that waits for the file server has a signal to
// take, or is to be frozen. FUSE sleeps interruptibly until then, and not afterwards.
func signalled(thread uint32) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/stat", thread)) // it may have its answer by now
	return bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" D"))
}
