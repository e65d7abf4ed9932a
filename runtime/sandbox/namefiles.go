package sandbox

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/agentvm/agentvm/runtime/gateway"
	"github.com/agentvm/agentvm/runtime/guestspec"
)

// nameFiles are the host's files that tell the gateway what names mean.
type nameFiles map[gateway.NameFile]*os.File

func isNameFile(v guestspec.Volume) bool {
	name := gateway.NameFile(v.Destination)
	return name == gateway.ResolvConf || name == gateway.Hosts
}

// guardsNameFile reports whether v must be kept from the guest's writes. With
// them it could point an allowed name anywhere, now or at its next start.
func (s *Sandbox) guardsNameFile(v guestspec.Volume) bool {
	return isNameFile(v) && !s.policy.Network.Unrestricted()
}

// openNameFiles runs after the exports, which have refused all but regular files and directories.
func (c *Container) openNameFiles(plan *guestspec.Plan) (nameFiles, error) {
	files := nameFiles{}
	for _, v := range plan.Volumes {
		if !isNameFile(v) {
			continue
		}
		name := gateway.NameFile(v.Destination)
		files[name].Close()
		var err error
		if files[name], err = c.openNameFile(v); err != nil {
			files.close()
			return nil, fmt.Errorf("the mount at %s: %w", v.Destination, err)
		}
	}
	return files, nil
}

func (c *Container) openNameFile(v guestspec.Volume) (*os.File, error) {
	s, path := c.sandbox, c.bundle.Path(v.Source)
	resolved, _ := filepath.EvalSymlinks(path)
	for _, spelling := range []string{path, cmp.Or(resolved, path)} {
		if tree, _, below := s.writable.split(spelling); (below || s.writable[spelling]) && s.guardsNameFile(v) {
			return nil, fmt.Errorf("%s decides where allowed names lead, and the container could rewrite it through its mount of %s; "+
				"move it, or make that mount read-only", path, cmp.Or(tree, spelling))
		}
	}
	source, err := s.writable.open(path)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	return os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", source.Fd()), os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

func (files nameFiles) close() {
	for _, f := range files {
		f.Close()
	}
}
