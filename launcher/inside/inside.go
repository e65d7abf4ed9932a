// Package inside is the contract between `agentvm run` and the program that it mounts in each sandbox.
// That program is the sandbox's first process, and does what the host must not: follow paths that a guest can write.
package inside

import "io/fs"

const (
	// Program is where a sandbox has it.
	Program = "/run/agentvm/inside"
	// Home is where a sandbox has its home.
	Home = "/home/agent"
	// Seed is where a worktree's sandbox has the project's home.
	Seed = "/run/agentvm/seed"
)

// The program's commands.
const (
	// Init waits, and reaps orphans.
	Init = "init"
	// Missing prints those of its arguments that are no programs on PATH.
	Missing = "missing"
	// Furnish reads [Furnishings] as JSON.
	Furnish = "furnish"
	// Connect joins its streams to a TCP port on loopback.
	Connect = "connect"
	// SSH serves one connection on its streams.
	SSH = "ssh"
	// Credential is a credential helper of git's, and GitSSH its ssh.
	Credential = "credential"
	GitSSH     = "git-ssh"
	// GitFilter stands in for a filter of the user's git. It takes "clean" or "smudge", the filter's name, a file, and any command that does the work.
	GitFilter = "git-filter"
	// Pack writes an archive of a selection, and Unpack reads one. Each takes its part of package tree as JSON.
	Pack   = "pack"
	Unpack = "unpack"
	// As takes a user, a directory to make and a command.
	As = "as"
	// Shell runs the best shell that the image has.
	Shell = "shell"
	// Docker starts the sandbox's own, and waits for it.
	Docker = "docker"
)

// Furnishings are what the host puts into a home.
type Furnishings struct {
	Files []File
	// Seeded are paths in the home to copy from [Seed], where the home lacks them.
	Seeded []string
}

// File is written unless the same one was the last time, so that a change made in the sandbox lasts.
type File struct {
	// Path is relative to the home.
	Path string
	Mode fs.FileMode
	Data []byte
	// Temporary is set for a file that stands in for the home's own, which comes back once it is no longer given.
	Temporary bool `json:",omitempty"`
	// ForProgram, if it is set, leaves the file out of a sandbox that lacks that program.
	ForProgram string `json:",omitempty"`
}
