// Package beneath opens paths in a tree that a guest can write.
package beneath

import "golang.org/x/sys/unix"

// Open returns a descriptor for a path below a directory. It follows no link, and never leaves the directory.
func Open(dir int, name string, flags uint64) (int, error) {
	return unix.Openat2(dir, name, &unix.OpenHow{Flags: flags | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS})
}
