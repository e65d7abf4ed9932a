package writeback

import (
	"io"
	"os"
	"strings"
)

// Kind is a file's type.
type Kind uint8

// The kinds. File is also whatever is neither of the others.
const (
	Absent Kind = iota
	File
	Link
	Dir
)

// Resolver is what it takes to follow links.
type Resolver interface {
	Kind(path string) Kind
	// Read returns a small file's contents, or a link's target.
	Read(path string) string
}

// Opener opens the host's regular files by their absolute paths, as far as the sandbox has them.
type Opener interface {
	Open(path string) (*os.File, error)
}

// Host is the host's files, by their absolute paths, as far as the sandbox has them.
// Its methods follow no link, and return nothing for what they cannot read.
type Host interface {
	Resolver
	Opener
	List(dir string) []string
	// Unlisted returns a directory that has been too large for List, if any has. What was found without it cannot be trusted.
	Unlisted() string
	// IsStable reports whether a file has one name, and the guest has no handle that can write it.
	IsStable(path string) bool
	// IsHeld reports whether the guest has its own version of a file, or of any file in a directory.
	IsHeld(path string) bool
	// OpenHeld opens the guest's own version of a file.
	OpenHeld(path string) (*os.File, error)
	// Mirrors reports whether the guest has a directory at the same path as the host.
	Mirrors(dir string) bool
	// Classify asks the guard of whichever volume has a path.
	Classify(path string, kind Kind) Class
	// Tops returns the volumes' paths.
	Tops() []string
}

// translated is a host on which some files have other paths.
type translated struct {
	Host
	translate func(string) string
	// guard is the one that uses this host.
	guard *Guard
}

func (t translated) Kind(file string) Kind              { return t.Host.Kind(t.translate(file)) }
func (t translated) Read(file string) string            { return t.Host.Read(t.translate(file)) }
func (t translated) Open(file string) (*os.File, error) { return t.Host.Open(t.translate(file)) }
func (t translated) List(dir string) []string           { return t.Host.List(t.translate(dir)) }
func (t translated) IsStable(file string) bool          { return t.Host.IsStable(t.translate(file)) }

func (t translated) Classify(file string, kind Kind) Class {
	if inside, ok := strings.CutPrefix(file, t.guard.top+"/"); ok {
		return t.guard.Classify("/"+inside, kind)
	}
	return t.Host.Classify(file, kind)
}

// withOpened applies a check to a file's contents. It fails for one that cannot be read.
func withOpened(open func(string) (*os.File, error), file string, check func(*io.SectionReader) bool) bool {
	opened, err := open(file)
	if err != nil {
		return false
	}
	defer opened.Close()
	info, err := opened.Stat()
	return err == nil && check(io.NewSectionReader(opened, 0, info.Size()))
}

func (g *Guard) withFile(file string, check func(*io.SectionReader) bool) bool {
	return withOpened(g.host.Open, file, check)
}

// withStable is withFile, and fails for a file that the guest could still change.
func (g *Guard) withStable(file string, check func(*io.SectionReader) bool) bool {
	return g.host.IsStable(file) && g.withFile(file, check)
}

// readHeld returns the guest's own version of a small file.
func (g *Guard) readHeld(file string) (text string) {
	withOpened(g.host.OpenHeld, file, func(contents *io.SectionReader) (ok bool) {
		text, ok = textOf(contents)
		return ok
	})
	return text
}
