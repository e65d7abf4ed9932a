// Package vmm runs a sandbox's QEMU: its command line, its jail and its monitor.
// It knows nothing of what runs in the guest.
package vmm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/containerd/log"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/fdpass"
	"github.com/agentvm/agentvm/runtime/jail"
	"github.com/agentvm/agentvm/runtime/node"
	"github.com/agentvm/agentvm/runtime/printable"
)

const role jail.Role[struct{}] = "QEMU"

// Dispatch becomes QEMU if this process was started to.
func Dispatch() { role.Dispatch(nil) }

// Config describes a VM.
type Config struct {
	Files       node.Files
	Accelerator node.Accelerator
	// Resources is the size to start with, and Limit the most that SetMemory may ask for.
	Resources, Limit policy.Resources
	// Slots take the host's devices.
	Slots Slots
	// Dir is a private directory, which holds the monitor's socket and the image with modules for a moment.
	Dir string
	// Control, Share and Network are QEMU's ends of the sockets to the shim, the
	// file server and the gateway.
	Control, Share, Network *os.File
}

// VM is a running QEMU.
type VM struct {
	process *jail.Process[struct{}]
	monitor *monitor
	bay     bay
	// bootMemory is the part of the memory that cannot be unplugged.
	bootMemory policy.Size
	console    printable.Tail
	// panicLine is kept apart, because the backtrace after it can fill console.
	panicLine atomic.Pointer[string]
	// consoleDone is closed when console holds all that the guest printed.
	consoleDone chan struct{}
}

// Start starts QEMU, and returns when the guest has begun to boot.
func Start(ctx context.Context, c Config) (*VM, error) {
	if len(c.Files.Modules) > 0 {
		image, err := c.packModules()
		defer os.Remove(image)
		if err != nil {
			return nil, err
		}
		c.Files.Image = image
	}
	monitor, monitorSocket, err := listenMonitor(c.Dir)
	if err != nil {
		return nil, fmt.Errorf("make QEMU's monitor socket: %w", err)
	}
	vm := &VM{monitor: monitor, bootMemory: c.bootMemory(), consoleDone: make(chan struct{})}
	err = vm.spawn(ctx, c, monitorSocket)
	monitorSocket.Close()
	if err != nil {
		monitor.close()
		return nil, err
	}
	defer context.AfterFunc(ctx, vm.process.Stop)()
	if err := monitor.run(vm.process.Stop); err != nil {
		return nil, vm.Explain(errors.Join(context.Cause(ctx), err))
	}
	return vm, nil
}

func (vm *VM) spawn(ctx context.Context, c Config, monitorSocket *os.File) error {
	console, theirs, err := fdpass.ConnPair()
	if err != nil {
		return err
	}
	defer theirs.Close()
	vm.console.OnLine = func(line string) {
		log.G(ctx).WithField("source", "console").Debug(line)
		if strings.Contains(line, "Kernel panic") {
			vm.panicLine.CompareAndSwap(nil, &line)
		}
	}
	go func() {
		defer close(vm.consoleDone)
		defer console.Close()
		_, _ = io.Copy(&vm.console, console) // ends with QEMU
	}()
	// The order is that of the descriptor numbers in args.go.
	confinement := c.confinement()
	vm.process, err = role.Start(ctx, confinement, jail.Network{}, monitorSocket, theirs, c.Control, c.Share, c.Network)
	if err != nil || !confinement.LateDevices {
		return err
	}
	vm.bay = bay{slots: c.Slots, taken: map[api.Slot]bool{}, mostMemory: c.Limit.Memory}
	if vm.bay.dev, err = vm.process.OpenDev(confinement); err != nil {
		vm.process.Stop()
		return errors.Join(err, vm.process.Err())
	}
	return nil
}

// Done is closed when QEMU has ended.
func (vm *VM) Done() <-chan struct{} { return vm.process.Done() }

// Stop kills QEMU and waits for it. The guest holds no data that it has not
// handed to the file server, so there is nothing to shut down.
func (vm *VM) Stop() {
	vm.process.Stop()
	vm.monitor.close()
	vm.bay.dev.Close()
}

// exitGrace is how long a QEMU that has closed its sockets gets to finish exiting.
const exitGrace = 5 * time.Second

// Explain stops a VM whose connection has ended. It adds to cause how QEMU ended,
// if it did so by itself, and the last lines of the guest's console.
func (vm *VM) Explain(cause error) error {
	select {
	case <-vm.Done():
		cause = errors.Join(cause, vm.monitor.fault(), vm.process.Err())
	case <-time.After(exitGrace):
	}
	vm.Stop()
	<-vm.consoleDone
	return errors.Join(cause, vm.Console())
}

// Console returns the last lines of the guest's console, as part of an error.
func (vm *VM) Console() error {
	lines := vm.console.Lines()
	if line := vm.panicLine.Load(); line != nil && !slices.Contains(lines, *line) {
		lines = append([]string{*line, "..."}, lines...)
	}
	if len(lines) == 0 {
		return errors.New("the guest's console is empty")
	}
	return fmt.Errorf("the guest's console ends with:\n  %s", strings.Join(lines, "\n  "))
}
