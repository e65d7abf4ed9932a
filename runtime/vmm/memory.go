package vmm

import (
	"context"
	"fmt"
	"time"

	"github.com/agentvm/agentvm/policy"
)

const (
	// maxBootMemory is what a guest has before it plugs in the rest, through virtio-mem.
	maxBootMemory = 256 * policy.MiB
	// Linux plugs memory in pieces of plugUnit, within whole sections.
	plugUnit    = 4 * policy.MiB
	sectionSize = 128 * policy.MiB

	memoryDevice = "memory"
	memoryPath   = "/machine/peripheral/" + memoryDevice
)

// memoryKernelArgs has plugged memory used at once, and as much of it as is safe
// kept free of what could not be moved out again. Only free runs of 2 MiB would
// go back to the host by default, and order 4 is 64 KiB. The address range that
// is kept for plugging would make Linux set 64 MiB aside for bounce buffers.
const memoryKernelArgs = "memhp_default_state=online memory_hotplug.online_policy=auto-movable " +
	"page_reporting.page_reporting_order=4 swiotlb=noforce"

func (c Config) bootMemory() policy.Size { return min(c.Resources.Memory, maxBootMemory) }

// memoryArgs shares all memory, because the file server maps it.
func (c Config) memoryArgs() []string {
	boot := c.bootMemory()
	pluggable := max(c.Limit.Memory-boot, sectionSize).RoundUp(sectionSize)
	return []string{
		"-m", fmt.Sprintf("%s,maxmem=%s", boot, boot+pluggable),
		"-object", fmt.Sprintf("memory-backend-memfd,id=boot,size=%s,share=on", boot),
		"-machine", "memory-backend=boot",
		"-object", fmt.Sprintf("memory-backend-memfd,id=pluggable,size=%s,share=on,reserve=off", pluggable),
		"-device", fmt.Sprintf("virtio-mem-pci,id=%s,memdev=pluggable,requested-size=%d", memoryDevice, toPlug(c.Resources.Memory, boot)),
	}
}

func toPlug(total, boot policy.Size) int64 { return int64(max(total-boot, 0).RoundUp(plugUnit)) }

type deviceProperty struct {
	Path     string `json:"path"`
	Property string `json:"property"`
	Value    *int64 `json:"value,omitempty"`
}

// SetMemory returns when the guest has at least that much. A guest that has more
// gives it up as it can.
func (vm *VM) SetMemory(ctx context.Context, total policy.Size) error {
	want := toPlug(total, vm.bootMemory)
	if _, err := execute[struct{}](vm.monitor, "qom-set", deviceProperty{memoryPath, "requested-size", &want}); err != nil {
		return fmt.Errorf("resize the VM's memory: %w", err)
	}
	for {
		plugged, err := execute[int64](vm.monitor, "qom-get", deviceProperty{Path: memoryPath, Property: "size"})
		if err != nil || plugged >= want {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("the guest took %s of the %s of memory that it was given: %w", vm.bootMemory+policy.Size(plugged), total, context.Cause(ctx))
		case <-time.After(10 * time.Millisecond):
		}
	}
}
