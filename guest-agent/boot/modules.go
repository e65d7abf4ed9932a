package boot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// loadModules loads the node's kernel modules, and frees the memory that their files take.
func loadModules() error {
	entries, err := os.ReadDir(api.ModuleDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if err := loadModule(filepath.Join(api.ModuleDir, entry.Name())); err != nil {
			_, name, _ := strings.Cut(entry.Name(), "-")
			return fmt.Errorf("load the module %s, of vm.modules in the node config: %w", name, err)
		}
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(api.ModuleDir)
}

func loadModule(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	flags := 0
	if filepath.Ext(path) != ".ko" {
		flags = unix.MODULE_INIT_COMPRESSED_FILE
	}
	switch err := unix.FinitModule(int(file.Fd()), "", flags); {
	case errors.Is(err, unix.ENOSYS):
		return errors.New("this kernel takes no modules; name one that does in vm.kernel")
	case errors.Is(err, unix.ENOENT):
		return errors.New("it needs another module, which must be listed before it")
	default:
		return err
	}
}
