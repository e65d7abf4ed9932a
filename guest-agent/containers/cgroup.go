package containers

import (
	"cmp"
	"context"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroup is a container's directory under cgroupRoot. crun makes and removes it.
type cgroup string

func cgroupOf(container string) cgroup {
	return cgroup(filepath.Join(cgroupRoot, "containers", container))
}

// prepareCgroups makes the containers' parent, and passes every controller down to them.
func prepareCgroups() error {
	root, parent := cgroup(cgroupRoot), cgroupOf("")
	all := "+" + strings.Join(strings.Fields(root.read("cgroup.controllers")), " +")
	if err := root.write("cgroup.subtree_control", all); err != nil {
		return err
	}
	if err := os.Mkdir(string(parent), 0o755); err != nil {
		return err
	}
	return parent.write("cgroup.subtree_control", all)
}

// name is the cgroup as a spec gives it.
func (c cgroup) name() string { return strings.TrimPrefix(string(c), cgroupRoot) }

func (c cgroup) write(file, value string) error {
	return os.WriteFile(filepath.Join(string(c), file), []byte(value), 0)
}

// kill ends every process, if the cgroup is still there.
func (c cgroup) kill() { _ = c.write("cgroup.kill", "1") }

// signal signals every process in and below the cgroup.
func (c cgroup) signal(sig unix.Signal) error {
	return filepath.WalkDir(string(c), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() != "cgroup.procs" {
			return nil //nolint:nilerr // cgroups come and go during the walk
		}
		pids, _ := os.ReadFile(path)
		for text := range strings.FieldsSeq(string(pids)) {
			if pid, err := strconv.Atoi(text); err == nil && pid > 0 {
				_ = unix.Kill(pid, sig) // it may have ended
			}
		}
		return nil
	})
}

// counters are the contents of a file of "name number" lines.
type counters map[string]uint64

// read returns nothing for a file that is not there.
func (c cgroup) read(file string) string {
	text, _ := os.ReadFile(filepath.Join(string(c), file))
	return string(text)
}

func (c cgroup) counters(file string) counters {
	found := counters{}
	for line := range strings.Lines(c.read(file)) {
		name, value, _ := strings.Cut(line, " ")
		found[name] = parseCount(value)
	}
	return found
}

func parseCount(text string) uint64 {
	if text = strings.TrimSpace(text); text == "max" {
		return math.MaxUint64
	}
	n, _ := strconv.ParseUint(text, 10, 64) // zero will do for what is missing
	return n
}

// await returns when done is true of one of the cgroup's event files.
func (c cgroup) await(ctx context.Context, file string, done func(counters) bool) error {
	if done(c.counters(file)) {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return err
	}
	changes := os.NewFile(uintptr(fd), "inotify")
	defer changes.Close()
	if _, err := unix.InotifyAddWatch(fd, filepath.Join(string(c), file), unix.IN_MODIFY); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { changes.Close() })()
	for buf := make([]byte, 4096); !done(c.counters(file)); {
		if _, err := changes.Read(buf); err != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
	return nil
}
