package hostdev

import (
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
)

// Nodes has a path for each of some devices.
type Nodes map[Number]string

// Granted returns the devices that the grants cover, by a node or by a link to one.
func Granted(grants policy.Settings) Nodes {
	nodes := Nodes{}
	if len(grants) == 0 {
		return nodes
	}
	set := policy.NewPathSet(grants)
	walk(func(path string, n Number) {
		if _, ok := set.Find("/", path); ok {
			nodes[n] = path
		}
	})
	return nodes
}

// Lacking returns the grants that cover nothing on this host.
func Lacking(grants policy.Settings) policy.Settings {
	if len(grants) == 0 {
		return nil
	}
	var all []string
	walk(func(path string, _ Number) { all = append(all, path) })
	return grants.Where(func(s policy.Setting) bool {
		set := policy.NewPathSet(policy.Settings{s})
		for _, path := range all {
			if _, ok := set.Find("/", path); ok {
				return false
			}
		}
		return true
	})
}

// walk visits the host's device nodes, and the links to them. It leaves out directories
// such as /dev/shm, where anyone could put a link.
func walk(visit func(path string, n Number)) {
	_ = filepath.WalkDir("/dev", func(path string, entry fs.DirEntry, _ error) error {
		var st unix.Stat_t
		// Devices come and go, and one that cannot be seen is not granted.
		found := entry != nil && unix.Stat(path, &st) == nil
		if n, ok := NumberOf(&st); found && ok {
			visit(path, n)
		} else if found && entry.IsDir() && path != "/dev" && st.Mode&unix.S_IWOTH != 0 {
			return filepath.SkipDir
		}
		return nil
	})
}
