package world

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/opencontainers/cgroups/systemd"
)

// Process is a process in the world.
type Process struct {
	Pid int
	// Name is the last element of its first argument.
	Name string
}

// Read returns a file from the process's directory in /proc, or nothing if it has ended.
func (p Process) Read(file string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.Pid, file))
	return string(data)
}

// Field returns the value in a "Name: value" line of such a file.
func (p Process) Field(file, name string) string {
	match := regexp.MustCompile(`(?m)^` + name + `:(.*)$`).FindStringSubmatch(p.Read(file))
	if match == nil {
		return ""
	}
	return strings.Join(strings.Fields(match[1]), " ")
}

// RunTime returns how long the process's live threads have been on a processor.
func (p Process) RunTime() (sum time.Duration) {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.Pid))
	for _, thread := range threads {
		var nanoseconds time.Duration
		_, _ = fmt.Sscan(p.Read("task/"+thread.Name()+"/schedstat"), &nanoseconds) // it may have ended
		sum += nanoseconds
	}
	return sum
}

// MemoryFile holds some of a guest's memory.
type MemoryFile struct {
	Path  string
	Inode uint64
	// Bytes is how much the host has given to it.
	Bytes int64
}

var guestMemoryFile = regexp.MustCompile(`^/memfd:(guest-memory|memory-backend)`)

// GuestMemoryFiles returns those of a QEMU.
func (p Process) GuestMemoryFiles() (files []MemoryFile) {
	for fd := range 64 {
		path := fmt.Sprintf("/proc/%d/fd/%d", p.Pid, fd)
		var st syscall.Stat_t
		if target, _ := os.Readlink(path); guestMemoryFile.MatchString(target) && syscall.Stat(path, &st) == nil &&
			!slices.ContainsFunc(files, func(f MemoryFile) bool { return f.Inode == st.Ino }) {
			files = append(files, MemoryFile{path, st.Ino, st.Blocks * 512})
		}
	}
	return files
}

// GuestMemory returns how many bytes the host has given to those files.
func (p Process) GuestMemory() (bytes int64) {
	for _, file := range p.GuestMemoryFiles() {
		bytes += file.Bytes
	}
	return bytes
}

// Processes returns the live processes, other than the world's own.
func (w *World) Processes() []Process {
	entries, _ := os.ReadDir("/proc")
	var found []Process
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || slices.Contains([]int{1, os.Getpid(), w.containerd.Process.Pid}, pid) {
			continue
		}
		p := Process{Pid: pid}
		if argument, _, _ := strings.Cut(p.Read("cmdline"), "\x00"); argument != "" {
			p.Name = filepath.Base(argument)
			found = append(found, p)
		}
	}
	return found
}

// Leftovers lists what there would not be in a world without containers.
func (w *World) Leftovers() []string {
	var found []string
	for _, p := range w.Processes() {
		found = append(found, fmt.Sprintf("process %d %q", p.Pid, p.Read("cmdline")))
	}
	self := Process{Pid: os.Getpid()}
	for line := range strings.Lines(self.Read("mountinfo")) {
		if point := strings.Fields(line)[4]; strings.HasPrefix(point, "/run/containerd/") {
			found = append(found, "mount "+point)
		}
	}
	for line := range strings.Lines(self.Read("net/dev")) {
		if name := strings.Fields(line)[0]; strings.HasPrefix(name, "veth") {
			found = append(found, "link "+name)
		}
	}
	for _, pattern := range []string{
		"/run/containerd/s/*",
		"/run/containerd/io.containerd.runtime.v2.task/*/*",
		filepath.Join(w.Scratch, "containerd*/io.containerd.runtime.v2.task/*/*"),
		"/var/lib/cni/networks/*/10.*", // addresses that a poststop hook should have released
	} {
		paths, _ := filepath.Glob(pattern)
		found = append(found, paths...)
	}
	for _, cgroup := range w.cgroups() {
		if filepath.Base(cgroup) != w.Namespace && !slices.Contains(w.machineCgroups, cgroup) {
			found = append(found, "cgroup "+cgroup)
		}
	}
	return found
}

// cgroups returns those in which containers are put.
func (w *World) cgroups() []string {
	// Elsewhere those could only be of another world that is running.
	if !systemd.IsRunningSystemd() {
		return CgroupsBelow(w.Namespace)
	}
	return slices.Concat(CgroupsBelow(w.Namespace), CgroupsBelow("system.slice/nerdctl-*"), CgroupsBelow("system.slice/cri-containerd-*"))
}
