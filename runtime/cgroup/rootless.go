package cgroup

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/log"
	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"
)

const mountPoint = "/sys/fs/cgroup"

var errNotDelegated = errors.New("containerd runs in no cgroup v2 that is delegated to its user")

// delegatedTop returns the highest cgroup of this user's that this process is in. A
// spec's path is taken from there, since a user can move a process nowhere else.
func delegatedTop() (string, error) {
	own, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	if err != nil || !cgroups.IsCgroup2UnifiedMode() {
		return "", errors.Join(errNotDelegated, err)
	}
	top := ""
	for dir := own[""]; top != "/" && unix.Access(filepath.Join(mountPoint, dir, cgroups.CgroupProcesses), unix.W_OK) == nil; dir = filepath.Dir(dir) {
		top = dir
	}
	if top == "" {
		return "", errNotDelegated
	}
	return top, nil
}

// joinIfDelegated returns a Cgroup that does nothing if the user can have none.
func joinIfDelegated(ctx context.Context, path string) (*Cgroup, error) {
	c, err := join(path)
	if errors.Is(err, errNotDelegated) {
		log.G(ctx).WithError(err).Warn("the sandbox has no host cgroup, so only the VM's size bounds it")
		return &Cgroup{}, nil
	}
	if err != nil {
		return nil, err
	}
	text, _ := os.ReadFile(filepath.Join(c.manager.Path(""), "cgroup.controllers")) // then it has none
	c.lacks = slices.DeleteFunc([]string{"memory", "cpu", "cpuset"}, func(name string) bool {
		return slices.Contains(strings.Fields(string(text)), name)
	})
	if len(c.lacks) > 0 {
		log.G(ctx).Warnf("the sandbox's host cgroup goes without the controllers %s, which are not delegated", c.lacks)
	}
	return c, nil
}

// dropLacking removes the limits for which there is no controller.
func (c *Cgroup) dropLacking(r *cgroups.Resources) {
	for _, name := range c.lacks {
		switch name {
		case "memory":
			r.Memory = 0
		case "cpu":
			r.CpuPeriod, r.CpuQuota, r.CpuShares, r.CpuWeight = 0, 0, 0, 0
		case "cpuset":
			r.CpusetCpus = ""
		}
	}
}
