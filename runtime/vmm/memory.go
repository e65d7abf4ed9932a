package vmm

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"time"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/memfile"
	"github.com/agentvm/agentvm/runtime/template"
)

const (
	// maxBootMemory is the most that a guest has before it plugs in the rest, through virtio-mem.
	maxBootMemory = 2 * policy.GiB
	// Linux plugs memory in pieces of plugUnit, within whole sections.
	plugUnit    = 4 * policy.MiB
	sectionSize = 128 * policy.MiB

	memoryDevice = "memory"
	memoryPath   = "/machine/peripheral/" + memoryDevice

	// memoryLabel is what /proc calls a bank's file.
	memoryLabel = "guest-memory"
)

// memoryKernelArgs has plugged memory used at once, and as much of it as is safe
// kept free of what could not be moved out again. Only free runs of 2 MiB would
// go back to the host by default, and order 4 is 64 KiB. The address range that
// is kept for plugging would make Linux set 64 MiB aside for bounce buffers.
// Banks are NUMA nodes only because QEMU has no other way to join files.
const memoryKernelArgs = "memhp_default_state=online memory_hotplug.online_policy=auto-movable " +
	"page_reporting.page_reporting_order=4 swiotlb=noforce numa=off"

// bootMemory is a power of two, so that guests of many sizes have few templates.
func (c Config) bootMemory() policy.Size {
	return min(1<<(bits.Len64(uint64(c.Resources.Memory))-1), maxBootMemory)
}

// bank is one of the files that boot memory consists of. The file server needs them shared
// with QEMU, so that each VM has its own copy of a template's. But some parts of memory are
// never a device's buffer and hardly change, and VMs can map one file for those copy-on-write.
type bank struct {
	size policy.Size
	// mayBeCommon is set where such a part is expected. The guest tells whether it is there.
	mayBeCommon bool
}

// banks go by rising address.
type banks [api.Banks]bank

// question returns a greeting that asks about the banks that may be common.
func (b banks) question() (greeting api.Greeting) {
	var start uint64
	for i, bank := range b {
		if bank.mayBeCommon {
			greeting.Banks[i].Start, greeting.Banks[i].End = start, start+uint64(bank.size)
		}
		start += uint64(bank.size)
	}
	return greeting
}

// newMemory returns empty files for the banks.
func (b banks) newMemory() (memory []template.Part, err error) {
	for _, bank := range b {
		file, err := memfile.Sized(memoryLabel, int64(bank.size))
		if err != nil {
			template.CloseParts(memory)
			return nil, err
		}
		memory = append(memory, template.Part{File: file})
	}
	return memory, nil
}

// memoryArgs takes which banks are common to several VMs.
func (m machine) memoryArgs(common [api.Banks]bool) []string {
	boot := m.bootMemory()
	pluggable := max(m.Limit.Memory-boot, sectionSize).RoundUp(sectionSize)
	args := []string{
		"-m", fmt.Sprintf("%s,maxmem=%s", boot, boot+pluggable),
		"-object", fmt.Sprintf("memory-backend-memfd,id=pluggable,size=%s,share=on,reserve=off", pluggable),
		"-device", fmt.Sprintf("virtio-mem-pci,id=%s,memdev=pluggable", memoryDevice),
	}
	for i, bank := range m.banks {
		share := "on"
		if common[i] {
			share = "off"
		}
		node := fmt.Sprintf("node,memdev=bank%d", i)
		if i == 0 {
			node += fmt.Sprintf(",cpus=0-%d", m.Limit.CPUs-1)
		}
		args = append(args, "-object", fmt.Sprintf("memory-backend-file,id=bank%d,size=%d,mem-path=/proc/self/fd/%d,share=%s", i, bank.size, firstBankFD+i, share), "-numa", node)
	}
	return args
}

type deviceProperty struct {
	Path     string `json:"path"`
	Property string `json:"property"`
	Value    *int64 `json:"value,omitempty"`
}

// amount is what the balloon is told, and tells.
type amount struct {
	Value  policy.Size `json:"value,omitempty"`
	Actual policy.Size `json:"actual,omitempty"`
}

// SetMemory returns when the guest has at least that much. A guest that has more
// gives it up as it can. Calls must not run concurrently.
func (vm *VM) SetMemory(ctx context.Context, total policy.Size) error {
	if total == vm.memory {
		return nil
	}
	if total > vm.mostMemory {
		return fmt.Errorf("the VM can grow to %s of memory, and would need %s; start it again with the new limits", vm.mostMemory, total)
	}
	vm.memory = 0
	if err := vm.askForMemory(total); err != nil {
		return err
	}
	for {
		plugged, plugErr := execute[policy.Size](vm.monitor, "qom-get", deviceProperty{Path: memoryPath, Property: "size"})
		boot, err := execute[amount](vm.monitor, "query-balloon", struct{}{})
		if err := cmp.Or(plugErr, err); err != nil {
			return fmt.Errorf("ask for the size of the VM's memory: %w", err)
		}
		if boot.Actual >= min(total, vm.bootMemory) && plugged >= total-vm.bootMemory {
			vm.memory = total
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("the guest took %s of the %s of memory that it was given: %w", boot.Actual+plugged, total, context.Cause(ctx))
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// askForMemory plugs in what is above boot memory, and has the balloon take what is to go of that.
func (vm *VM) askForMemory(total policy.Size) error {
	plug := int64(max(total-vm.bootMemory, 0).RoundUp(plugUnit))
	if err := vm.command("qom-set", deviceProperty{memoryPath, "requested-size", &plug}); err != nil {
		return fmt.Errorf("resize the VM's memory: %w", err)
	}
	if err := vm.command("balloon", amount{Value: min(total, vm.bootMemory)}); err != nil {
		return fmt.Errorf("resize the VM's memory: %w", err)
	}
	return nil
}
