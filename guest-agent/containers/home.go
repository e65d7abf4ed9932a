package containers

import (
	"bufio"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

const (
	passwdPath     = "/etc/passwd"
	maxPasswdBytes = 16 << 20
)

// defaultHome gives a user that the container does not know HOME=/, as runc
// does. crun sets HOME only for users that it finds.
func defaultHome(process *specs.Process, root string, mounts []specs.Mount) {
	if slices.ContainsFunc(process.Env, func(entry string) bool { return strings.HasPrefix(entry, "HOME=") }) {
		return
	}
	path := passwdPath
	for _, m := range mounts {
		if m.Destination == passwdPath {
			root, path = "/", m.Source
		}
	}
	if !knowsUser(root, path, process.User.UID) {
		process.Env = append(process.Env, "HOME=/")
	}
}

func knowsUser(root, path string, uid uint32) bool {
	passwd, err := openInRoot(root, path)
	if err != nil {
		return false
	}
	defer passwd.Close()
	for lines := bufio.NewScanner(io.LimitReader(passwd, maxPasswdBytes)); lines.Scan(); {
		if fields := strings.Split(lines.Text(), ":"); len(fields) > 5 && fields[2] == strconv.Itoa(int(uid)) {
			return true
		}
	}
	return false
}

// openInRoot resolves path as a container with that root would.
func openInRoot(root, path string) (*os.File, error) {
	dir, err := os.Open(root)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	fd, err := unix.Openat2(int(dir.Fd()), path, &unix.OpenHow{Flags: unix.O_NONBLOCK | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}
