package vmm

import (
	"testing"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/hostdev"
)

func TestLargeSlotIsKeptForItsDevice(t *testing.T) {
	gpu := hostdev.Windows{Plain: 17 << 20, Prefetchable: 8<<30 + 32<<20}
	slots := SlotsFor([]hostdev.Device{{Kind: api.PCIDevice, Functions: []hostdev.Function{{Windows: gpu}}}, {Kind: api.BlockDevice}})
	taken := map[api.Slot]bool{}
	for i, need := range []hostdev.Windows{{}, {}, {}, gpu} {
		slot, err := slots.smallest(need, taken)
		if err != nil {
			t.Fatalf("device %d: %v", i, err)
		}
		taken[slot] = true
	}
	if slot, err := slots.smallest(hostdev.Windows{}, taken); err == nil {
		t.Errorf("got the slot %d of a full VM", slot)
	}
}
