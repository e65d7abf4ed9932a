// Package cgroup keeps a sandbox's processes in the host cgroup that its spec
// names, on cgroup v1 or v2, with or without systemd.
//
// The shim joins the cgroup, so all that it starts is born there. Each container's
// own limits are applied in the guest. Those here bound the sandbox as a whole,
// against a guest that ignores them. A rootless containerd has only what is delegated to its user.
package cgroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/manager"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/node"
)

// Cgroup is the cgroup that this process has joined.
type Cgroup struct {
	// manager is nil where a rootless containerd can have no cgroup.
	manager cgroups.Manager
	// lacks names the controllers that are not delegated.
	lacks []string
	// origin maps each hierarchy's name to the directory that this process came from.
	origin map[string]string
	pinned bool
	// allCPUs is the set that the cgroup started with.
	allCPUs string
}

// newManager tells the drivers apart by the path, since nerdctl does not say which it uses.
func newManager(path string) (cgroups.Manager, error) {
	config := &cgroups.Cgroup{Path: path, Resources: &cgroups.Resources{}}
	if node.InRootlessKit() {
		top, err := delegatedTop()
		if err != nil {
			return nil, err
		}
		config.Path = filepath.Join(top, filepath.Join("/", path))
	} else if parts := strings.Split(path, ":"); len(parts) == 3 && !filepath.IsAbs(path) {
		config.Systemd, config.Path = true, ""
		config.Parent, config.ScopePrefix, config.Name = parts[0], parts[1], parts[2]
	} else {
		// A relative path would mean something else once this process has moved.
		config.Path = filepath.Join("/", path)
	}
	return manager.New(config)
}

// Join makes the cgroup at a spec's cgroupsPath, and moves this process into it.
func Join(ctx context.Context, path string) (*Cgroup, error) {
	if node.InRootlessKit() {
		return joinIfDelegated(ctx, path)
	}
	return join(path)
}

func join(path string) (*Cgroup, error) {
	m, err := newManager(path)
	if err != nil {
		return nil, fmt.Errorf("the cgroup %s: %w", path, err)
	}
	if inUse(m) {
		return nil, fmt.Errorf("the cgroup %s has processes already, and a sandbox needs one of its own", path)
	}
	c := &Cgroup{manager: m}
	if c.origin, err = ownCgroups(m); err != nil {
		return nil, err
	}
	if err := m.Apply(os.Getpid()); err != nil {
		return nil, errors.Join(fmt.Errorf("join the cgroup %s: %w", path, err), c.Leave())
	}
	var allowed unix.CPUSet
	_ = unix.SchedGetaffinity(0, &allowed) // without it, a VM that was once pinned stays so
	var cpus []string
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, strconv.Itoa(cpu))
		}
	}
	c.allCPUs = strings.Join(cpus, ",")
	return c, nil
}

// MemoryCeiling returns the lowest limit of the cgroups above this one, such as a pod's.
func (c *Cgroup) MemoryCeiling() policy.Size {
	if c.manager == nil {
		return math.MaxInt64
	}
	file := "memory.limit_in_bytes"
	if cgroups.IsCgroup2UnifiedMode() {
		file = "memory.max"
	}
	ceiling, own := policy.Size(math.MaxInt64), c.manager.Path("memory")
	for dir := filepath.Dir(own); own != "" && isCgroup(dir); dir = filepath.Dir(dir) {
		text, _ := os.ReadFile(filepath.Join(dir, file))
		if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
			ceiling = min(ceiling, policy.Size(limit))
		}
	}
	return ceiling
}

func isCgroup(dir string) bool {
	return cgroups.PathExists(filepath.Join(dir, cgroups.CgroupProcesses))
}

func ownCgroups(m cgroups.Manager) (map[string]string, error) {
	own, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	if err != nil || cgroups.IsCgroup2UnifiedMode() {
		return map[string]string{"": filepath.Join("/sys/fs/cgroup", own[""])}, err
	}
	dirs := map[string]string{}
	for name := range m.GetPaths() {
		if name == "" {
			dirs[name] = filepath.Join("/sys/fs/cgroup/unified", own[""])
		} else if dirs[name], err = cgroups.GetOwnCgroupPath(name); err != nil {
			return nil, err
		}
	}
	return dirs, nil
}

// Limits bound a whole sandbox.
type Limits struct {
	CPUs   int
	Memory policy.Size
	// Shares and CPUSet are as in a spec. An empty CPUSet is every CPU.
	Shares uint64
	CPUSet string
}

const cpuPeriod = 100_000

// Limit applies l.
func (c *Cgroup) Limit(l Limits) error {
	if c.manager == nil {
		return nil
	}
	if c.pinned = c.pinned || l.CPUSet != ""; c.pinned {
		l.CPUSet = cmp.Or(l.CPUSet, c.allCPUs)
	}
	r := &cgroups.Resources{
		SkipDevices: true, SkipFreezeOnSet: true,
		Memory: int64(l.Memory), CpusetCpus: l.CPUSet, CpuPeriod: cpuPeriod, CpuQuota: int64(l.CPUs) * cpuPeriod,
		CpuShares: l.Shares, CpuWeight: cgroups.ConvertCPUSharesToCgroupV2Value(l.Shares),
	}
	c.dropLacking(r)
	err := c.manager.Set(r)
	if err != nil && !cgroups.IsCgroup2UnifiedMode() {
		// v1 refuses a quota above the parent's, which then does the job.
		r.CpuQuota = -1
		err = c.manager.Set(r)
	}
	if err != nil {
		return fmt.Errorf("limit the sandbox's cgroup: %w", err)
	}
	return nil
}

// Leave moves this process back, with anything else that is still there, such as
// a logging binary, and removes the cgroup.
func (c *Cgroup) Leave() error {
	if c.manager == nil {
		return nil
	}
	for name, dir := range c.manager.GetPaths() {
		pids, _ := cgroups.GetPids(dir) // Join may not have got this far
		for _, pid := range pids {
			if cgroups.WriteCgroupProc(c.origin[name], pid) != nil {
				// containerd's own cgroup is gone while its service is stopped.
				_ = cgroups.WriteCgroupProc(rootOf(dir), pid)
			}
		}
	}
	return c.manager.Destroy()
}

func rootOf(dir string) string {
	for isCgroup(filepath.Dir(dir)) {
		dir = filepath.Dir(dir)
	}
	return dir
}

// Remove removes the cgroup of a shim that has died. It waits a little for the
// processes that are dying with it.
func Remove(path string) error {
	m, err := newManager(path)
	if errors.Is(err, errNotDelegated) {
		return nil
	}
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(3 * time.Second); inUse(m); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("the cgroup %s still has processes", path)
		}
	}
	return m.Destroy()
}

func inUse(m cgroups.Manager) bool {
	pids, _ := m.GetAllPids() // usually there is no such cgroup
	return len(pids) > 0
}
