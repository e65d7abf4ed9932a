// Package vmm runs a sandbox's QEMU: its command line, its jail and its monitor.
//
// A VM starts as a copy of a template, which is a guest that was saved when it had
// booted. Beyond greeting one for that, the package knows nothing of what runs in it.
package vmm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/log"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/fdpass"
	"github.com/agentvm/agentvm/runtime/jail"
	"github.com/agentvm/agentvm/runtime/node"
	"github.com/agentvm/agentvm/runtime/printable"
	"github.com/agentvm/agentvm/runtime/template"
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
	// Templates is empty if the guest is to boot.
	Templates template.Store
	// Step is told the name of each part of the start as it ends.
	Step func(string)
}

// machine is a Config with what follows from it.
type machine struct {
	Config
	banks banks
}

// VM is a running QEMU.
type VM struct {
	process *jail.Process[struct{}]
	monitor *monitor
	bay     bay
	// template is nil for a guest that has booted by itself.
	template *template.Template
	// bootMemory is the part of the memory that cannot be unplugged, and memory is what SetMemory last reached.
	bootMemory, memory policy.Size
	// mostMemory is what the guest can grow to.
	mostMemory policy.Size
	stop       func()
	console    printable.Tail
	// panicLine is kept apart, because the backtrace after it can fill console.
	panicLine atomic.Pointer[string]
	// consoleDone is closed when console holds all that the guest printed.
	consoleDone chan struct{}
}

// Start starts QEMU, and returns when the guest runs. The guest is given its memory meanwhile,
// which SetMemory waits for.
func Start(ctx context.Context, c Config) (*VM, error) {
	vm, err := machine{c, c.layOut()}.load(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, vm.process.Stop)()
	if err = vm.command("device_add", shareDevice); err == nil {
		err = vm.run()
	}
	if err == nil && c.Resources.Memory != vm.memory {
		vm.memory, err = 0, vm.askForMemory(c.Resources.Memory)
	}
	if err != nil {
		return nil, vm.explainStart(ctx, err)
	}
	c.Step("restore")
	return vm, nil
}

func (vm *VM) run() error {
	vm.monitor.running.Store(true)
	if err := vm.command("cont", struct{}{}); err != nil {
		return fmt.Errorf("run the guest: %w", err)
	}
	return nil
}

// launchToBoot launches a guest that starts from its kernel's first instruction.
func (m machine) launchToBoot(ctx context.Context, memory []template.Part) (*VM, error) {
	if len(m.Files.Modules) > 0 {
		image, err := m.packModules()
		defer os.Remove(image)
		if err != nil {
			return nil, err
		}
		m.Files.Image = image
	}
	return m.launch(ctx, memory, "-append", m.kernelArgs()+m.clockArgs())
}

// launch returns when QEMU waits for its first command.
func (m machine) launch(ctx context.Context, memory []template.Part, extra ...string) (*VM, error) {
	monitor, monitorSocket, err := listenMonitor(m.Dir)
	if err != nil {
		return nil, fmt.Errorf("make QEMU's monitor socket: %w", err)
	}
	vm := &VM{monitor: monitor, bootMemory: m.bootMemory(), memory: m.bootMemory(), mostMemory: m.Limit.Memory, consoleDone: make(chan struct{})}
	var common [api.Banks]bool
	for i, bank := range memory {
		common[i] = bank.Common
	}
	vm.stop = sync.OnceFunc(vm.tearDown)
	err = vm.spawn(ctx, m.Config, append(m.args(common), extra...), monitorSocket, memory)
	monitorSocket.Close()
	if err != nil {
		monitor.close()
		return nil, err
	}
	defer context.AfterFunc(ctx, vm.process.Stop)()
	if err := monitor.connect(vm.process.Stop); err != nil {
		return nil, vm.explainStart(ctx, err)
	}
	return vm, nil
}

func (vm *VM) spawn(ctx context.Context, c Config, args []string, monitorSocket *os.File, memory []template.Part) error {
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
	files := []*os.File{monitorSocket, theirs, c.Control, c.Share, c.Network}
	for _, bank := range memory {
		files = append(files, bank.File)
	}
	confinement := c.confinement(args)
	vm.process, err = role.Start(ctx, confinement, jail.Network{}, files...)
	if err != nil || !confinement.LateDevices {
		return err
	}
	vm.bay = bay{slots: c.Slots, taken: map[api.Slot]bool{}}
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
func (vm *VM) Stop() { vm.stop() }

func (vm *VM) tearDown() {
	vm.process.Stop()
	vm.template.Close()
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
		cause = errors.Join(cause, vm.monitor.fault(), vm.process.Err()) // independent: each explains it
	case <-time.After(exitGrace):
	}
	vm.Stop()
	<-vm.consoleDone
	return errors.Join(cause, vm.Console()) // independent: the console explains it
}

// explainStart is Explain for a VM that is stopped when ctx ends.
func (vm *VM) explainStart(ctx context.Context, err error) error {
	return vm.Explain(cmp.Or(context.Cause(ctx), err))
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
