package hostdev

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// Function is a PCI function that is bound to vfio-pci.
type Function struct {
	// Address is in the form 0000:01:00.0.
	Address string
	Windows
}

// Windows are the bytes of address space that a function's registers take.
type Windows struct{ Plain, Prefetchable uint64 }

var pciAddress = regexp.MustCompile(`^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)

// readGroup returns the functions of the group with that name in /dev/vfio. Bridges
// are in a group too, and stay with the host.
func readGroup(name string) (group int, functions []Function, err error) {
	if group, err = strconv.Atoi(name); err != nil {
		return 0, nil, fmt.Errorf("no IOMMU confines the group %s, so a guest could reach all of the host's memory", name)
	}
	members, _ := filepath.Glob(fmt.Sprintf("/sys/kernel/iommu_groups/%d/devices/*", group)) // the pattern is valid
	for _, dir := range members {
		f := Function{Address: filepath.Base(dir)}
		if linkName(dir+"/driver") == "." || !pciAddress.MatchString(f.Address) || isBridge(dir) {
			continue
		}
		if driver := linkName(dir + "/driver"); driver == "pci-stub" {
			continue
		} else if !strings.Contains(driver, "vfio") {
			return 0, nil, fmt.Errorf("%s is in its IOMMU group, and the host's driver %s has that; bind it to vfio-pci too", f.Address, driver)
		}
		resources, err := os.ReadFile(dir + "/resource")
		if err != nil {
			return 0, nil, err
		}
		f.Windows = parseWindows(string(resources))
		functions = append(functions, f)
	}
	if len(functions) == 0 {
		return 0, nil, fmt.Errorf("the IOMMU group %d holds no PCI device that is bound to vfio-pci", group)
	}
	return group, functions, nil
}

func isBridge(dir string) bool {
	class, _ := os.ReadFile(dir + "/class") // without one it is no bridge
	return strings.HasPrefix(string(class), "0x0604")
}

// From Linux's ioport.h and pci.h.
const (
	resourceMemory = 0x200
	// resourceWide is prefetchable with 64-bit addresses.
	resourceWide = 0x2000 | 0x10_0000
	// ownResources are the six base registers and the ROM.
	ownResources = 7
)

// parseWindows reads sysfs's lines of start, end and flags.
func parseWindows(resources string) (w Windows) {
	lines := strings.Split(resources, "\n")
	for _, line := range lines[:min(len(lines), ownResources)] {
		var start, end, flags uint64
		if _, err := fmt.Sscan(line, &start, &end, &flags); err != nil || flags&resourceMemory == 0 {
			continue
		}
		if flags&resourceWide == resourceWide {
			w.Prefetchable += end - start + 1
		} else {
			w.Plain += end - start + 1
		}
	}
	return w
}
