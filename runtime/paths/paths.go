// Package paths builds and compares paths of the host, without touching any file.
package paths

import (
	"path/filepath"
	"strconv"
)

// OfFD returns a path that leads to what fd refers to, even a symbolic link. It
// reopens a file, and serves the system calls that take no O_PATH descriptor.
func OfFD[FD int | uintptr](fd FD) string { return "/proc/self/fd/" + strconv.Itoa(int(fd)) }

// Within reports whether path is dir or lies below it. It follows no links.
func Within(dir, path string) bool {
	rest, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rest)
}
