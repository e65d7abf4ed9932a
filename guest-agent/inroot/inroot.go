// Package inroot reads a container's files from outside it, resolving each path as the container would.
package inroot

import (
	"bufio"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Passwd is where a container lists its users.
const Passwd = "/etc/passwd"

const maxPasswdBytes = 16 << 20

// Open opens a path for reading, and does not wait for a FIFO's writer.
func Open(root, path string) (*os.File, error) { return open(root, path, 0) }

// OpenInImage is [Open], but fails for a path that leads into a volume or another mount.
func OpenInImage(root, path string) (*os.File, error) { return open(root, path, unix.RESOLVE_NO_XDEV) }

func open(root, path string, resolve uint64) (*os.File, error) {
	dir, err := os.Open(root)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	how := &unix.OpenHow{Flags: unix.O_NONBLOCK | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | resolve}
	fd, err := unix.Openat2(int(dir.Fd()), path, how)
	// A mount or a rename anywhere can interrupt the resolution of "..".
	for tries := 0; err == unix.EAGAIN && tries < 32; tries++ { //nolint:errorlint // it is a bare errno
		fd, err = unix.Openat2(int(dir.Fd()), path, how)
	}
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	// Go polls a non-blocking file, which deadlocks if this process serves its file system.
	var info unix.Stat_t
	if unix.Fstat(fd, &info) == nil && (info.Mode&unix.S_IFMT == unix.S_IFREG || info.Mode&unix.S_IFMT == unix.S_IFDIR) {
		_ = unix.SetNonblock(fd, false) // it cannot fail for an open file
	}
	return os.NewFile(uintptr(fd), path), nil
}

// Exists reports whether a path can be opened.
func Exists(root, path string) bool {
	file, err := Open(root, path)
	if err == nil {
		file.Close()
	}
	return err == nil
}

// Read returns the start of a regular file, and nothing for any other path.
func Read(root, path string, limit int64) []byte {
	file, err := Open(root, path)
	if err != nil {
		return nil
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data := make([]byte, min(info.Size(), limit))
	n, _ := io.ReadFull(file, data) // it may have shrunk
	return data[:n]
}

// Home returns a user's home directory from the passwd file at path, and whether that has the user.
func Home(root, path string, uid uint32) (string, bool) {
	passwd, err := Open(root, path)
	if err != nil {
		return "", false
	}
	defer passwd.Close()
	for lines := bufio.NewScanner(io.LimitReader(passwd, maxPasswdBytes)); lines.Scan(); {
		if fields := strings.Split(lines.Text(), ":"); len(fields) > 5 && fields[2] == strconv.Itoa(int(uid)) {
			return fields[5], true
		}
	}
	return "", false
}

// Path returns a path by which this process reaches an open file.
func Path(file *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(file.Fd())) }
