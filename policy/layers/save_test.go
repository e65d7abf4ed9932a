package layers

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/agentvm/agentvm/internal/disktest"
)

func TestAFullDiskKeepsThePolicyFile(t *testing.T) {
	disktest.Run(t, func(disk disktest.Disk) {
		d := Draft{Path: disk.Dir + "/agentvm.toml", before: []byte("# before\n"), after: []byte("# after\n")}
		if err := os.WriteFile(d.Path, d.before, 0o600); err != nil {
			t.Fatal(err)
		}
		disk.Fill()
		err := d.write()
		if now, _ := os.ReadFile(d.Path); !errors.Is(err, syscall.ENOSPC) || string(now) != "# before\n" {
			t.Errorf("got %v, and the file has %q", err, now)
		}
	})
}
