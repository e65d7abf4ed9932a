package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/paths"
)

// place is where a file is in its file system. Unlike a path, it is the same
// through every bind mount, such as those that kubelet makes for a subPath.
type place struct {
	major, minor int
	path         string
	writable     bool
}

func (p place) holds(other place) bool {
	return p.major == other.major && p.minor == other.minor && policy.Within(p.path, other.path)
}

// mountTable is the host's mounts at one moment.
type mountTable []*mountinfo.Info

// places returns the place of a file, and then those of the mounts below it.
func (table mountTable) places(file *os.File) ([]place, error) {
	var st unix.Statx_t
	if err := unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &st); err != nil {
		return nil, err
	}
	path, err := os.Readlink(paths.OfFD(file.Fd()))
	if err != nil {
		return nil, err
	}
	found := []place{{}}
	for _, m := range table {
		p := place{major: m.Major, minor: m.Minor, path: m.Root, writable: strings.HasPrefix(m.Options, "rw")}
		if uint64(m.ID) == st.Mnt_id {
			p.path = filepath.Join(m.Root, strings.TrimPrefix(path, m.Mountpoint))
			found[0] = p
		} else if strings.HasPrefix(m.Mountpoint, strings.TrimSuffix(path, "/")+"/") {
			found = append(found, p)
		}
	}
	if found[0].path == "" {
		return nil, fmt.Errorf("%s is on a mount that this namespace does not have", file.Name())
	}
	return found, nil
}
