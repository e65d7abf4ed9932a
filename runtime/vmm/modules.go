package vmm

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/policy"
)

// imageSize is near enough that of the image with its modules.
func (c Config) imageSize() (size policy.Size) {
	for _, path := range append([]string{c.Files.Image}, c.Files.Modules...) {
		if info, err := os.Stat(path); err == nil {
			size += policy.Size(info.Size())
		}
	}
	return size
}

// packModules writes a copy of the guest's image with the node's modules added, and
// returns its path. They cannot come later, since the control port's driver may be one.
func (c Config) packModules() (string, error) {
	base, err := os.ReadFile(c.Files.Image)
	if err != nil {
		return "", err
	}
	// Linux unpacks one archive after another.
	image := archive{bytes.NewBuffer(base)}
	image.add(api.ModuleDir, unix.S_IFDIR|0o700, nil)
	for i, path := range c.Files.Modules {
		module, err := os.ReadFile(path)
		if err != nil {
			return "", fmt.Errorf("vm.modules in the node config: %w", err)
		}
		image.add(fmt.Sprintf("%s/%04d-%s", api.ModuleDir, i, filepath.Base(path)), unix.S_IFREG|0o600, module)
	}
	image.add("TRAILER!!!", 0, nil)
	path := filepath.Join(c.Dir, "guest.cpio")
	return path, atomicfile.Write(path, image.Bytes(), 0o644)
}

// archive is a cpio archive in the "newc" format.
type archive struct{ *bytes.Buffer }

func (a archive) add(name string, mode int, data []byte) {
	a.align()
	a.WriteString("070701")
	// Inode, mode, owner, group, links, time, size, four device numbers, the name's size, checksum.
	for _, field := range []int{0, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0} {
		fmt.Fprintf(a, "%08x", field)
	}
	a.WriteString(name + "\x00")
	a.align()
	a.Write(data)
}

func (a archive) align() { a.Write(make([]byte, -a.Len()&3)) }
