package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"syscall"

	"github.com/agentvm/agentvm/runtime/gateway"
	"github.com/agentvm/agentvm/runtime/guestspec"
	"github.com/agentvm/agentvm/runtime/paths"
)

// nameFiles are the host's files that tell the gateway what names mean.
type nameFiles map[gateway.NameFile]*os.File

func isNameFile(v guestspec.Volume) bool {
	name := gateway.NameFile(v.Destination)
	return name == gateway.ResolvConf || name == gateway.Hosts
}

// add opens the source of a name file for reading. The export has refused all
// but regular files and directories.
func (files nameFiles) add(v guestspec.Volume, source *os.File) (err error) {
	name := gateway.NameFile(v.Destination)
	files[name].Close()
	files[name], err = os.OpenFile(paths.OfFD(source.Fd()), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	return err
}

func (files nameFiles) close() {
	for _, f := range files {
		f.Close()
	}
}

// nameGuard keeps a guest from ever being able to write a name file. With one it
// could point an allowed name anywhere, now or at its next start. The strings
// are the mounts' destinations.
type nameGuard struct{ believed, writable map[place]string }

// admit notes a volume, unless that would let the guest write a name file.
func (g *nameGuard) admit(v guestspec.Volume, places []place, canWrite bool) error {
	believed, writable := map[place]string{}, map[place]string{}
	if isNameFile(v) {
		believed[places[0]] = v.Destination
	} else if canWrite {
		for _, p := range places {
			writable[p] = v.Destination
		}
	}
	if err := errors.Join(checkApart(believed, g.writable), checkApart(g.believed, writable)); err != nil {
		return err
	}
	maps.Copy(g.believed, believed)
	maps.Copy(g.writable, writable)
	return nil
}

func checkApart(believed, writable map[place]string) error {
	for file, name := range believed {
		for tree, through := range writable {
			if tree.holds(file) {
				return fmt.Errorf("%s decides where allowed names lead, and the guest could rewrite it through %s; "+
					"move it, or make that mount read-only", name, through)
			}
		}
	}
	return nil
}
