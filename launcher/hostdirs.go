package launcher

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/policy"
)

// hostDir is a directory of the host that a container mounts.
type hostDir struct {
	source   string
	writable bool
	// workDir is the host's path of the container's working directory, if that is in this mount.
	workDir string
}

// runtimeDirs hold the volumes and files that nerdctl, Docker and the kubelet make for a container.
var runtimeDirs = []string{"/var/lib/nerdctl", "/var/lib/docker", "/var/lib/kubelet", "/var/lib/containerd", "/run/containerd"}

func (s *Sandbox) addHostDirs(spec *specs.Spec) {
	holder, depth, workDir := -1, 0, ""
	for _, m := range spec.Mounts {
		if !path.IsAbs(m.Source) || slices.ContainsFunc(runtimeDirs, func(dir string) bool { return policy.Within(dir, m.Source) }) {
			continue
		}
		if info, err := os.Stat(m.Source); err == nil && !info.IsDir() {
			continue
		}
		if to := path.Clean(m.Destination); spec.Process != nil && policy.Within(to, spec.Process.Cwd) && len(to) > depth {
			holder, depth, workDir = len(s.hostDirs), len(to), path.Join(m.Source, strings.TrimPrefix(spec.Process.Cwd, to))
		}
		s.hostDirs = append(s.hostDirs, hostDir{source: path.Clean(m.Source), writable: !slices.Contains(m.Options, "ro")})
	}
	if holder >= 0 {
		s.hostDirs[holder].workDir = workDir
	}
}

// projectDirs returns the mounts that tell which project a container is for: the one that it works in,
// or else those that it can write, or else all.
func (s *Sandbox) projectDirs() (sources []string) {
	dirs := where(s.hostDirs, func(d hostDir) bool { return d.workDir != "" })
	if len(dirs) == 0 {
		dirs = where(s.hostDirs, func(d hostDir) bool { return d.writable })
	}
	if len(dirs) == 0 {
		dirs = s.hostDirs
	}
	for _, d := range dirs {
		sources = append(sources, d.source)
	}
	return sources
}
