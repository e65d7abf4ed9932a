package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/bundle"
	"github.com/agentvm/agentvm/runtime/guestspec"
	"github.com/agentvm/agentvm/runtime/paths"
)

// projectedPlugin names the volumes in which kubelet can put an account's token.
const projectedPlugin = "kubernetes.io~projected"

// driverState is kubelet's own record of a CSI volume, which lies beside the volume.
var driverState = regexp.MustCompile(`/volumes/kubernetes\.io~csi/[^/]+(/vol_data\.json)?$`)

// admitSource fails for a mount's source that is not the container's own, unless
// its tier may have that host path. It judges the open file, wherever links led.
func (c *Container) admitSource(source *os.File, table mountTable, writable bool) error {
	run := c.sandbox.policy
	if !run.BoundsHostPaths {
		return nil
	}
	path, err := os.Readlink(paths.OfFD(source.Fd()))
	if err != nil {
		return err
	}
	if pod, ok := subPathOwner(c.bundle, path); ok {
		if path, err = table.subPathOrigin(source, pod, run.Ceiling); err != nil {
			return err
		}
	}
	switch {
	case run.Tier == policy.Untrusted && strings.Contains(path, "/volumes/"+projectedPlugin+"/"):
		return fmt.Errorf("a projected volume can hold a service account's token, which the %s tier may not have", run.Tier)
	case ownSources(c.bundle).MatchString(path) && !driverState.MatchString(path), run.Ceiling.AllowsHostPath(path, writable):
		return nil
	case !writable && (source.Name() == "/etc/hosts" || source.Name() == "/etc/resolv.conf") && !c.bundle.InPod():
		return nil // ctr mounts these beside the host's network
	}
	return fmt.Errorf("the host path %q is not allowed by %s; the node's owner can list it in a ceiling of their own", path, run.Ceiling)
}

// admitNameFile keeps an untrusted pod from mounting a hosts file of its own, with
// which an exact name of its ceiling could lead anywhere.
func (c *Container) admitNameFile(v guestspec.Volume) error {
	launchers := strings.HasSuffix(v.Source, "/pods/"+c.bundle.PodUID()+"/etc-hosts") || strings.HasSuffix(filepath.Dir(v.Source), "/sandboxes/"+c.bundle.Pod())
	if c.sandbox.policy.Tier == policy.Untrusted && c.bundle.InPod() && isNameFile(v) && !launchers {
		return errors.New("it decides where allowed names lead, so a pod of the untrusted tier cannot bring its own")
	}
	return nil
}

// ownSources matches what kubelet, CRI, nerdctl and Docker make for a container, wherever
// they keep their state. A pod's author chooses none of the ids.
func ownSources(b *bundle.Bundle) *regexp.Regexp {
	id, sandbox, uid := regexp.QuoteMeta(b.ID), regexp.QuoteMeta(b.Pod()), regexp.QuoteMeta(b.PodUID())
	own := []string{
		`(containers|etchosts)/([^/]+/)?` + id + `/(hostname|hosts|resolv\.conf)`,
		`volumes/([^/]+/){1,2}_data`,
	}
	if b.InPod() {
		own = []string{
			`pods/` + uid + `/(etc-hosts|containers/[^/]+/[^/]+|volumes/[^/]+/.+)`,
			`sandboxes/` + sandbox + `/(hostname|hosts|resolv\.conf|shm)`,
			`containers/` + id + `/volumes/[^/]+`,
			`image-volumes/` + sandbox + `/.+`,
		}
	}
	return regexp.MustCompile(`/(` + strings.Join(own, "|") + `)$`)
}

// subPathOwner returns kubelet's directory for the pod, if path is a subPath in it.
func subPathOwner(b *bundle.Bundle, path string) (string, bool) {
	pod := "/pods/" + b.PodUID()
	root, _, ok := strings.Cut(path, pod+"/volume-subpaths/")
	return root + pod, ok && b.InPod()
}

// subPathOrigin returns the path that kubelet bound for a subPath, if that lies in a
// volume of the pod or a path of the ceiling. Those of a hostPath look like any other.
func (table mountTable) subPathOrigin(source *os.File, pod string, ceiling *policy.Ceiling) (string, error) {
	places, err := table.places(source)
	if err != nil {
		return "", err
	}
	quoted := policy.QuotePattern(pod)
	volumes, _ := filepath.Glob(quoted + "/volumes/*/*") // the patterns are valid
	drivers, _ := filepath.Glob(quoted + "/volumes/kubernetes.io~csi/*/mount")
	candidates := slices.Concat(volumes, drivers)
	for _, s := range ceiling.HostPaths() {
		candidates = append(candidates, s.Value)
	}
	for _, candidate := range candidates {
		dir, err := os.OpenFile(candidate, unix.O_PATH|unix.O_NOFOLLOW, 0)
		if err != nil {
			continue
		}
		holders, err := table.places(dir)
		dir.Close()
		if err == nil && holders[0].holds(places[0]) {
			return filepath.Join(candidate, strings.TrimPrefix(places[0].path, holders[0].path)), nil
		}
	}
	return "", fmt.Errorf("a subPath of a host path is not allowed by %s", ceiling)
}
