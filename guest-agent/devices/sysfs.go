package devices

import (
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/guest-agent/api"
)

func portDir(slot api.Slot) string { return "/sys/devices/pci0000:00/0000:00:" + slot.Address() }

// plugged returns the directory of the device in a slot.
func plugged(slot api.Slot) (string, bool) {
	dirs, _ := filepath.Glob(portDir(slot) + "/0000:??:00.0") // the pattern is valid
	if len(dirs) == 0 {
		return "", false
	}
	return dirs[0], true
}

// Settle has the kernel find the device in a slot, and offer it to its drivers. The kernel
// is not told of hot-plug, since running the firmware's code for that takes longer.
func Settle(slot api.Slot) error { return os.WriteFile(portDir(slot)+"/rescan", []byte("1"), 0) }

// nodesBelow returns the nodes that drivers have made for a device, each before its children.
func nodesBelow(dir string) (nodes []specs.LinuxDevice) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		// What cannot be read is still being made, and the caller looks again.
		if err == nil && entry.IsDir() {
			if node, ok := nodeOf(path); ok {
				nodes = append(nodes, node)
			}
		}
		return nil
	})
	return nodes
}

func nodeOf(dir string) (node specs.LinuxDevice, ok bool) {
	event, err := os.ReadFile(dir + "/uevent")
	if err != nil {
		return node, false
	}
	for line := range strings.Lines(string(event)) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "MAJOR":
			node.Major, _ = strconv.ParseInt(value, 10, 64) // the kernel wrote it
		case "MINOR":
			node.Minor, _ = strconv.ParseInt(value, 10, 64)
		case "DEVNAME":
			node.Path = "/dev/" + value
		}
	}
	node.Type = "c"
	if subsystem, _ := os.Readlink(dir + "/subsystem"); filepath.Base(subsystem) == "block" {
		node.Type = "b"
	}
	return node, node.Path != ""
}

// opens reports whether a node works. sysfs lists a disk a moment before it does.
func opens(path string) bool {
	file, err := os.Open(path)
	return err == nil && file.Close() == nil
}
