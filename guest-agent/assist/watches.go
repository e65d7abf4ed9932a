package assist

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// watchedNodes returns the share's files that any process watches. Only /proc tells.
func watchedNodes() []uint64 {
	var share unix.Stat_t
	if unix.Stat(api.ShareDir, &share) != nil {
		return nil
	}
	device := fmt.Appendf(nil, " sdev:%x ", unix.Major(share.Dev)<<20|unix.Minor(share.Dev))
	nodes := map[uint64]bool{}
	for _, info := range inotifyInfos() {
		text, _ := os.ReadFile(info) // the process may have ended
		for line := range bytes.Lines(text) {
			if id, ok := nodeOf(line); ok && bytes.Contains(line, device) {
				nodes[id] = true
			}
		}
	}
	sorted := slices.Sorted(maps.Keys(nodes))
	return sorted[:min(len(sorted), api.MaxWatched)]
}

// inotifyInfos returns the fdinfo file of each inotify descriptor.
func inotifyInfos() (paths []string) {
	const inotify = "anon_inode:inotify"
	target := make([]byte, len(inotify)+1)
	for _, pid := range names("/proc") {
		if pid[0] > '9' || pid == "1" {
			continue
		}
		dir := "/proc/" + pid
		for _, fd := range names(dir + "/fd") {
			if n, err := unix.Readlink(dir+"/fd/"+fd, target); err == nil && string(target[:n]) == inotify {
				paths = append(paths, dir+"/fdinfo/"+fd)
			}
		}
	}
	return paths
}

// names lists a directory, which may be gone, in as few system calls as can be.
func names(dir string) (list []string) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	var buf [4096]byte
	for {
		n, _ := unix.Getdents(fd, buf[:])
		if n <= 0 {
			return list
		}
		_, _, list = unix.ParseDirent(buf[:n], -1, list)
	}
}

// nodeOf reads a watch's file handle. FUSE's starts with the node id, high word first.
func nodeOf(line []byte) (id uint64, ok bool) {
	_, text, _ := bytes.Cut(bytes.TrimSpace(line), []byte(" f_handle:"))
	handle, err := hex.AppendDecode(nil, text)
	if err != nil || len(handle) < 8 {
		return 0, false
	}
	return uint64(binary.NativeEndian.Uint32(handle))<<32 | uint64(binary.NativeEndian.Uint32(handle[4:])), true
}
