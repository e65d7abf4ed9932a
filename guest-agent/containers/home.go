package containers

import (
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/guest-agent/inroot"
)

// defaultHome gives a user that the container does not know HOME=/, as runc
// does. crun sets HOME only for users that it finds.
func defaultHome(process *specs.Process, root string, mounts []specs.Mount) {
	if slices.ContainsFunc(process.Env, func(entry string) bool { return strings.HasPrefix(entry, "HOME=") }) {
		return
	}
	path := inroot.Passwd
	for _, m := range mounts {
		if m.Destination == inroot.Passwd {
			root, path = "/", m.Source
		}
	}
	if _, known := inroot.Home(root, path, process.User.UID); !known {
		process.Env = append(process.Env, "HOME=/")
	}
}
