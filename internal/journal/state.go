package journal

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/paths"
)

// ID tells one inode from another.
type ID struct {
	Inode uint64
	// Born is the birth time. A file system without one gives Device, which a reboot can change.
	Born   int64
	Device uint64
}

// State is what a path leads to at one moment. The zero value is nothing.
type State struct {
	ID
	// Mode has the type and the permissions.
	Mode, UID, GID, Links uint32
	// Size and Modified are zero for a directory, whose entries have their own states.
	Size, Modified int64
	// Target is a symbolic link's.
	Target string
	// LeftOut is set for a directory whose contents a tool can remake.
	LeftOut bool
	// Xattrs is unknown unless HasXattrs is set.
	Xattrs    Xattrs
	HasXattrs bool

	device uint64
	sparse bool
	// changed is the change time.
	changed int64
}

// Exists reports whether there is anything.
func (s State) Exists() bool { return s.Mode != 0 }

// Kind returns the file type, such as unix.S_IFREG.
func (s State) Kind() uint32 { return s.Mode & unix.S_IFMT }

// IsDir reports whether it is a directory.
func (s State) IsDir() bool { return s.Kind() == unix.S_IFDIR }

// IsRegular reports whether it is a regular file.
func (s State) IsRegular() bool { return s.Kind() == unix.S_IFREG }

// stamp is the part of a state that shows a change. The change time is no part of it, since renames and links move that.
// Nor is the owner, which a rootless file server and an undo know by different IDs.
type stamp struct {
	mode           uint32
	size, modified int64
}

func (s State) stamp() stamp { return stamp{s.Mode, s.Size, s.Modified} }

// Stat returns the state of a name in a directory, or with no name that of the descriptor. It follows no link.
func Stat(dir int, name string) (State, error) {
	var st unix.Statx_t
	err := unix.Statx(dir, name, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return State{}, nil
	} else if err != nil {
		return State{}, err
	}
	s := State{ID: ID{Inode: st.Ino}, Mode: uint32(st.Mode), UID: st.Uid, GID: st.Gid, Links: st.Nlink, device: unix.Mkdev(st.Dev_major, st.Dev_minor)}
	if st.Mask&unix.STATX_BTIME != 0 {
		s.Born = nanoseconds(st.Btime)
	}
	if s.changed = nanoseconds(st.Ctime); s.Born == 0 {
		s.Device = s.device
	}
	if !s.IsDir() {
		s.Size, s.Modified, s.sparse = int64(st.Size), nanoseconds(st.Mtime), st.Blocks*512 < st.Size
	}
	if s.Kind() == unix.S_IFLNK {
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(dir, name, target)
		s.Target = string(target[:max(n, 0)])
		return s, err
	}
	return s, nil
}

func nanoseconds(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }

// Xattrs are a file's extended attributes in one comparable value.
type Xattrs string

// maxXattrBytes is Linux's limit on a value, and on a list of names.
const maxXattrBytes = 64 << 10

// isKept is false of the attributes that the host's kernel sets by itself, such as labels.
func isKept(name string) bool {
	return strings.HasPrefix(name, "user.") || strings.HasPrefix(name, "system.posix_acl_") || name == "security.capability"
}

// ReadXattrs returns those of a file or directory. fd may be an O_PATH descriptor.
func ReadXattrs(fd int) (Xattrs, error) {
	file := paths.OfFD(fd)
	if n, err := unix.Listxattr(file, nil); n == 0 || errors.Is(err, unix.ENOTSUP) {
		return "", nil
	}
	buffer := make([]byte, maxXattrBytes)
	n, err := unix.Listxattr(file, buffer)
	if err != nil {
		return "", err
	}
	var all []byte
	for _, name := range slices.Sorted(strings.SplitSeq(string(buffer[:n]), "\x00")) {
		if !isKept(name) {
			continue
		}
		n, err := unix.Getxattr(file, name, buffer)
		if errors.Is(err, unix.ENODATA) {
			continue
		} else if err != nil {
			return "", err
		}
		if all = appendText(appendText(all, name), string(buffer[:n])); len(all) > maxRecord/2 {
			return "", unix.E2BIG
		}
	}
	return Xattrs(all), nil
}

// Values returns them by name.
func (x Xattrs) Values() map[string]string {
	values := map[string]string{}
	for d := (decoder{rest: []byte(x)}); len(d.rest) > 0; {
		if name, value := d.text(), d.text(); !d.failed && isKept(name) {
			values[name] = value
		}
	}
	return values
}

// SameXattrs reports whether two states agree in the attributes that a guest can change, as far as both know them.
func SameXattrs(a, b State) bool {
	return !a.HasXattrs || !b.HasXattrs || a.Xattrs == b.Xattrs || a.Xattrs.shared() == b.Xattrs.shared()
}

// shared leaves out the file server's own, which it changes without a record, and ACLs, which follow the mode.
func (x Xattrs) shared() (all string) {
	values := x.Values()
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if !strings.HasPrefix(name, "user.agentvm.") && !strings.HasPrefix(name, "system.") {
			all = string(appendText(appendText([]byte(all), name), values[name]))
		}
	}
	return all
}
