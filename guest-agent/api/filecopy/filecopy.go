// Package filecopy is both ends of `agentvm cp`: a tar stream of one file or tree.
//
// The top of the tree is always called ".", so the receiver alone says where it
// goes. Only directories, regular files and symbolic links travel, with their
// permission bits. Either end works on descriptors, and follows no link below the
// directory that it is given, because a guest may be changing the tree meanwhile.
package filecopy

import (
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// Command is the CommandLine of an exec in which the guest agent copies. Nothing on
// Linux sets that field, so the right to run a command in a pod does not reach it.
// The Args are [Send] PATH, or [Receive] PATH NAME.
const Command = "agentvm-copy"

// What the guest is to do.
const (
	Send    = "send"
	Receive = "receive"
)

// NameOf returns what a copy of source is called in an existing directory. That
// is "." for "dir/.", which copies the contents.
func NameOf(source string) string {
	if name := path.Base(source); name != "/" && name != ".." {
		return name
	}
	return "."
}

// MeansDirectory reports whether a path is spelt so that it can only be a directory's.
func MeansDirectory(file string) bool { return strings.HasSuffix(file, "/") || NameOf(file) == "." }

// openBelow opens a path in dir that has no link in it.
func openBelow(dir int, file string, flags uint64) (int, error) {
	return unix.Openat2(dir, file, &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS})
}
