// Package paths builds paths of the host, without touching any file.
package paths

import (
	"strconv"
)

// OfFD returns a path that leads to what fd refers to, even a symbolic link. It
// reopens a file, and serves the system calls that take no O_PATH descriptor.
func OfFD[FD int | uintptr](fd FD) string { return "/proc/self/fd/" + strconv.Itoa(int(fd)) }
