package containers

import (
	"io/fs"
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
