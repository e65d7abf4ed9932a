// Package compile writes a policy file in the form that a container tool takes.
package compile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/agentvm/agentvm/policy"
)

// Runtime is the name under which containerd knows agentvm.
const Runtime = "io.containerd.agentvm.v2"

// Flags are command-line arguments.
type Flags []string

// String quotes the flags for a POSIX shell.
func (f Flags) String() string { return shellescape.QuoteCommand(f) }

// globEncoder keeps annotations free of characters that a shell would need
// quoted. The runtime decodes them, and `nerdctl run $(agentvm compile)` then
// never matches a rule against the names of files that a guest has made.
var globEncoder = strings.NewReplacer("*", "%2A", "[", "%5B", "]", "%5D")

// Nerdctl returns the flags of `nerdctl run` that enforce f.
func Nerdctl(f policy.File) (Flags, error) {
	// Without a profile the node's default would apply, which may be wider.
	f.Profile = cmp.Or(f.Profile, policy.Floor)
	annotations, err := f.Annotations()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.Path, err)
	}
	mounts, err := f.Mounts()
	if err != nil {
		return nil, err
	}
	flags := Flags{"--runtime", Runtime}
	for _, name := range slices.Sorted(maps.Keys(annotations)) {
		flags = append(flags, "--annotation", name+"="+globEncoder.Replace(annotations[name]))
	}
	flags = append(flags, "--env", annotations.Marker())
	for _, m := range mounts {
		mount, err := nerdctlMount(m)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.Path, err)
		}
		flags = append(flags, mount...)
	}
	return flags, nil
}

func nerdctlMount(m policy.Mount) (Flags, error) {
	// --mount is no way round: nerdctl turns it into --volume, which has no escape.
	if strings.Contains(m.Path, ":") {
		return nil, fmt.Errorf("nerdctl cannot mount %q, because it holds a colon", m.Path)
	}
	mode := "ro"
	if m.Writable {
		mode = "rw"
	}
	return Flags{"--volume", m.Path + ":" + m.Path + ":" + mode}, nil
}
