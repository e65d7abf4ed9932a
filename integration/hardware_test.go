//go:build conformance

package integration

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// The nested test host has two PCI functions in one IOMMU group: a disk, for which
// the guest has a driver, and a card with a GPU's address space, for which it has none.
const (
	nestedDisk, nestedCard = "0000:00:10.0", "0000:00:10.1"
	nestedDiskText         = "through the IOMMU"
)

// nestedHardware returns QEMU's arguments for those. They must come before any other device.
func nestedHardware(t *testing.T) []string {
	t.Helper()
	disk := filepath.Join(t.TempDir(), "disk")
	write(t, disk, nestedDiskText+"\n")
	must(t, os.Truncate(disk, 1<<20))
	return []string{
		"-device", "intel-iommu,intremap=on",
		"-drive", "if=none,id=disk,format=raw,file=" + strings.ReplaceAll(disk, ",", ",,"),
		"-device", "virtio-blk-pci,drive=disk,addr=10.0,multifunction=on,disable-legacy=on,iommu_platform=on",
		"-device", "pci-testdev,addr=10.1,membar=8G",
	}
}

func bindToVFIO(t *testing.T, address string) {
	t.Helper()
	dir := "/sys/bus/pci/devices/" + address
	write(t, dir+"/driver_override", "vfio-pci")
	if unix.Access(dir+"/driver", unix.F_OK) == nil {
		write(t, dir+"/driver/unbind", address)
	}
	write(t, "/sys/bus/pci/drivers_probe", address)
}

// TestHardware passes a PCI group and a keyboard. TestConformanceNestedHost runs it, and requires that it passes.
func TestHardware(t *testing.T) {
	if !w.Nested {
		t.Skip("it takes devices from their drivers, and so runs only in the nested test host")
	}
	begin(t)
	execute(t, nil, "modprobe", "-a", "vfio-pci", "vfio_iommu_type1", "evdev").ok()
	bindToVFIO(t, nestedCard)
	link, err := os.Readlink("/sys/bus/pci/devices/" + nestedCard + "/iommu_group")
	must(t, err)
	group := "/dev/vfio/" + filepath.Base(link)
	events, _ := filepath.Glob("/sys/devices/platform/i8042/serio0/input/*/event*")
	if len(events) != 1 {
		t.Fatalf("the keyboard has the event devices %q", events)
	}
	keyboard := "/dev/input/" + filepath.Base(events[0])
	flags := []string{
		annotation("devices", group+",/dev/input/event*"), annotation("resources.memory", "384M"),
		"--network=none", "--device", "/dev/vfio/vfio", "--device", group, "--device", keyboard + ":/dev/keys", busybox,
	}
	run(t, append(flags, "true")...).fails(group, nestedDisk, "bind it to vfio-pci too")

	bindToVFIO(t, nestedDisk)
	id := box(t, agentvm, flags...)
	pressUntilTheEnd(t, keyboard)
	sh(t, id, `
		card=$(dirname $(grep -l 0x0005 /sys/bus/pci/devices/*/device))
		sed -n 3p $card/resource | { read start end flags; echo $((start > 0)) $((end + 1 - start >> 30))G; }
		head -n1 /dev/vda
		cat /sys/class/input/event*/device/name
		dd if=/dev/keys bs=24 count=4 2>/dev/null | od -An -v -w24 -tu2 | awk '$9 == 1 { print "key", $10; exit }'`).
		prints("1 8G", nestedDiskText, "AT Translated Set 2 keyboard", fmt.Sprint("key ", keyA))
}

// keyA is KEY_A in Linux's input-event-codes.h.
const keyA = 30

// pressUntilTheEnd has the host's input layer report a key, again and again.
func pressUntilTheEnd(t *testing.T, keyboard string) {
	t.Helper()
	type event struct {
		Time       unix.Timeval
		Type, Code uint16
		Value      int32
	}
	file, err := os.OpenFile(keyboard, os.O_WRONLY, 0)
	must(t, err)
	stroke := []event{{Type: unix.EV_KEY, Code: keyA, Value: 1}, {Type: unix.EV_SYN}, {Type: unix.EV_KEY, Code: keyA}, {Type: unix.EV_SYN}}
	go func() {
		defer file.Close()
		for t.Context().Err() == nil && binary.Write(file, binary.NativeEndian, stroke) == nil {
			time.Sleep(200 * time.Millisecond)
		}
	}()
}

// TestConformanceNodeKernel boots a guest from Debian's kernel, in which even the control port's driver is a module.
func TestConformanceNodeKernel(t *testing.T) {
	disk, _ := loopDisk(t, "through a module\n")
	begin(t)
	root, err := filepath.EvalSymlinks(filepath.Join(w.Output, "tools/host-kernel"))
	must(t, err)
	version := list(t, root+"/lib/modules")[0]
	modules := execute(t, nil, "sh", "-c", `modprobe -d "$0" -S "$1" --show-depends -a virtio_pci virtio_console virtiofs virtio_net virtio_mem virtio_blk |
		awk '$1 == "insmod" && !seen[$2]++ { printf "\"%s\",", $2 }'`, root, version).ok().stdout
	must(t, w.SetNodeConfig(fmt.Sprintf("[vm]\nboot_timeout = '3m'\nkernel = %q\nmodules = [%s]", root+"/boot/vmlinuz-"+version, modules)))
	// One CPU, because this kernel patches its own code, which QEMU 7.2 can miss on a second.
	run(t, containerProfile, annotation("resources.cpus", "1"), annotation("devices", disk), "--device", disk, busybox, "sh", "-c", "uname -r; head -n1 "+disk).
		prints(version, "through a module")

	must(t, w.SetNodeConfig(fmt.Sprintf("[vm]\nmodules = [%s]", modules)))
	run(t, busybox, "true").fails("vm.modules", "this kernel takes no modules")
}
