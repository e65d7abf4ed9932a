// Package disktest gives tests a small file system to fill, and the ways in which a record gets damaged.
package disktest

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

const insideVariable = "AGENTVM_DISKTEST"

// Disk is a tmpfs of 1 MiB.
type Disk struct {
	// Dir is where it is mounted.
	Dir string
	t   *testing.T
}

// Run calls test with a disk of its own. To mount that, it runs the calling test again, in a process with
// its own mount namespace. So call it first, and from a top-level test.
func Run(t *testing.T, test func(Disk)) {
	t.Helper()
	if os.Getenv(insideVariable) == t.Name() {
		d := Disk{t.TempDir(), t}
		if err := syscall.Mount("tmpfs", d.Dir, "tmpfs", 0, "size=1m,mode=0755"); err != nil {
			t.Fatal("mount a tmpfs:", err)
		}
		t.Cleanup(func() { _ = syscall.Unmount(d.Dir, syscall.MNT_DETACH) })
		test(d)
		return
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
	cmd.Env = append(os.Environ(), insideVariable+"="+t.Name())
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatalf("in a mount namespace, which takes root or user namespaces: %v\n%s", err, out)
	}
}

// Fill uses up the disk's space. Empty files and directories can still be made, as on a real one.
func (d Disk) Fill() (free func()) {
	d.t.Helper()
	filler := filepath.Join(d.Dir, ".filler")
	if err := os.WriteFile(filler, make([]byte, 2<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		d.t.Fatal("fill the disk:", err)
	}
	return func() {
		if err := os.Remove(filler); err != nil {
			d.t.Fatal(err)
		}
	}
}

// Damaged returns, by name, what a crash or a careless edit can make of a JSON record.
func Damaged(record []byte) map[string][]byte {
	return map[string][]byte{
		"empty":      {},
		"truncated":  record[:len(record)/2],
		"zeroed":     make([]byte, len(record)),
		"garbage":    []byte("\x1b[2J\xff\xfe not a record\n"),
		"null":       []byte("null\n"),
		"wrong type": []byte("[1]\n"),
	}
}
