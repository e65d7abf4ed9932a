package trust

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/guest-agent/inroot"
)

const (
	// Dir is on a container's own tmpfs, so nothing in it is added to an image.
	Dir           = "/dev/.agentvm"
	authorityPath = Dir + "/authority.pem"
)

// Kind says what a [File] holds besides the authority.
type Kind int

const (
	withoutRoots Kind = iota
	// withRoots takes the system's roots if the file's own cannot be read.
	withRoots
	// forJava is that as a keystore.
	forJava
)

// File is one to make in [Dir]: the authority, after the certificates in a file of the container's.
type File struct {
	Kind Kind
	Own  string
}

func (f File) path() string {
	extension := "pem"
	if f.Kind == forJava {
		extension = "jks"
	}
	return fmt.Sprintf("%s/%.4x.%s", Dir, sha256.Sum256(fmt.Append(nil, f.Kind, f.Own)), extension)
}

// Container is one whose processes are to trust an authority.
type Container struct {
	*Authority
	// Root is the path of its root directory, in its own mount namespace.
	Root string
	// covered is set if its system store has the authority.
	covered *Layout
}

// Provide makes what a process needs. It leaves files that are there, which other processes may be reading.
func (c *Container) Provide(needs Needs) error {
	if err := c.writeFiles(needs.Files); err != nil {
		return fmt.Errorf("put the sandbox's certificate in %s: %w", Dir, err)
	}
	c.configureBrowsers(needs)
	return nil
}

func (c *Container) writeFiles(files []File) error {
	root, err := os.OpenRoot(c.Root)
	if err != nil {
		return err
	}
	defer root.Close()
	// One walk through the container's root, which is slow, serves all the files.
	dev, err := root.OpenRoot("dev")
	if err != nil {
		return err
	}
	defer dev.Close()
	for _, f := range files {
		if err := create(dev, f.path(), c.systemStore(f), func() []byte { return c.contents(f) }); err != nil {
			return err
		}
	}
	if err := create(dev, nssDir+"/cert9.db", "", c.nssDatabase); err != nil {
		return err
	}
	return create(dev, authorityPath, "", func() []byte { return c.Trust.Authority })
}

// create makes a link to target, or without a target a file, unless the path exists.
func create(dev *os.Root, fullPath, target string, contents func() []byte) error {
	name := fullPath[len("/dev/"):]
	if _, err := dev.Lstat(name); err == nil {
		return nil
	}
	draft, err := name+rand.Text(), dev.MkdirAll(path.Dir(name), 0o755)
	if err != nil {
		return err
	}
	if target != "" {
		err = dev.Symlink(target, draft)
	} else {
		err = dev.WriteFile(draft, contents(), 0o644)
	}
	if err != nil {
		return err
	}
	return dev.Rename(draft, name)
}

// systemStore returns the path of the covered store that can stand in for a file, if there is one.
// A link to that follows the roots that are added while the container runs.
func (c *Container) systemStore(f File) string {
	switch {
	case c.covered == nil || f.Own != "" || f.Kind == withoutRoots:
		return ""
	case f.Kind == withRoots && c.covered.Bundle != "":
		return path.Join(c.covered.Dir, c.covered.Bundle)
	case f.Kind == forJava && c.covered.Keystore != "":
		return path.Join(c.covered.Dir, c.covered.Keystore)
	}
	return ""
}

func (c *Container) contents(f File) []byte {
	own := inroot.Read(c.Root, f.Own, maxStoreBytes)
	if _, isKeystore := parseKeystore(own); f.Kind == forJava && !isKeystore {
		own = keystoreOf(c.removeFrom(c.roots())).encode()
	} else if f.Kind == withRoots && len(own) == 0 {
		own = c.roots()
	}
	return c.addTo(own)
}

// roots returns the image's, or else the node's.
func (c *Container) roots() []byte {
	for _, source := range api.SystemRoots {
		if roots := inroot.Read(c.Root, source, maxStoreBytes); len(roots) > 0 {
			return roots
		}
	}
	return c.Roots
}
