package hostdev

import (
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/agentvm/agentvm/policy"
)

func grants(patterns ...string) (ss policy.Settings) {
	for _, pattern := range patterns {
		ss = append(ss, policy.Setting{Key: policy.KeyDevices, Value: pattern})
	}
	return ss
}

func TestGrants(t *testing.T) {
	// Anyone can leave a link in /dev/shm.
	dir, err := os.MkdirTemp("/dev/shm", "agentvm-test-") //nolint:usetesting // it must be below /dev
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	if err := os.Symlink("/dev/zero", dir+"/link"); err != nil {
		t.Fatal(err)
	}
	asked := grants("/dev/nul?", "/dev/absent", dir+"/link")
	if got, want := Granted(asked), (Nodes{{Major: 1, Minor: 3}: "/dev/null"}); !maps.Equal(got, want) {
		t.Errorf("got the nodes %v, want %v", got, want)
	}
	if got, want := Lacking(asked).Values(policy.KeyDevices), []string{"/dev/absent", dir + "/link"}; !slices.Equal(got, want) {
		t.Errorf("the host lacks %q, want %q", got, want)
	}
}

func TestParseWindows(t *testing.T) {
	// 16 MiB of registers, 8 GiB of video memory, I/O ports, a ROM, and the memory of virtual functions.
	const resources = `0x00000000fb000000 0x00000000fbffffff 0x0000000000040200
0x0000004000000000 0x00000041ffffffff 0x000000000014220c
0x0000000000000000 0x0000000000000000 0x0000000000000000
0x0000000000000000 0x0000000000000000 0x0000000000000000
0x0000000000000000 0x0000000000000000 0x0000000000000000
0x000000000000e000 0x000000000000e07f 0x0000000000040101
0x00000000fc000000 0x00000000fc07ffff 0x0000000000046200
0x0000005000000000 0x00000051ffffffff 0x000000000014220c
`
	if got, want := parseWindows(resources), (Windows{Plain: 16<<20 + 512<<10, Prefetchable: 8 << 30}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
