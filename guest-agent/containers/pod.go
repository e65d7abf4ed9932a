package containers

import (
	"fmt"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/guest-agent/boot"
)

const podSharedMemory = "/run/shm"

// joinPod points a container's spec at what it shares with the others.
func (s *Service) joinPod(c api.Container) error {
	for i, ns := range c.Spec.Linux.Namespaces {
		id, ok := c.Join[ns.Type]
		if !ok {
			continue
		}
		owner, err := s.get(id, "")
		if err != nil {
			return err
		}
		c.Spec.Linux.Namespaces[i].Path = fmt.Sprintf("/proc/%d/ns/%s", owner.Pid, ns.Type)
	}
	i := slices.IndexFunc(c.Spec.Mounts, func(m specs.Mount) bool { return m.Destination == api.SharedMemoryPath && m.Source == "" })
	if i < 0 {
		return nil
	}
	c.Spec.Mounts[i].Source = podSharedMemory
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasSharedMemory {
		return nil
	}
	err := boot.Mount("shm", podSharedMemory, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, fmt.Sprintf("mode=1777,size=%d", c.SharedMemory))
	s.hasSharedMemory = err == nil
	return err
}
