package vmm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"

	"github.com/containerd/log"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/fdpass"
	"github.com/agentvm/agentvm/runtime/memfile"
	"github.com/agentvm/agentvm/runtime/node"
	"github.com/agentvm/agentvm/runtime/template"
)

// A template's parts are the banks of memory, and then the state of the devices.
const statePart = api.Banks

// load returns a VM whose CPUs have yet to run: a copy of a template if it can.
func (m machine) load(ctx context.Context) (*VM, error) {
	if m.Templates == "" {
		return m.coldVM(ctx)
	}
	key, err := m.key()
	if err != nil {
		return nil, err
	}
	for range 2 {
		t, err := m.Templates.Get(ctx, key, func() ([]template.Part, error) { return m.makeTemplate(ctx) })
		var vm *VM
		if err == nil {
			vm, err = m.restore(ctx, t)
		}
		if err == nil {
			return vm, nil
		}
		unusable := ctx.Err() == nil && (errors.Is(err, template.ErrDamaged) || errors.Is(err, errRefused))
		if unusable && t != nil {
			err = errors.Join(err, t.Discard()) // independent: it cleans up
		}
		if t.Close(); ctx.Err() != nil {
			return nil, err
		}
		if !unusable {
			log.G(ctx).WithError(err).Warn("booting without a template, which is slower")
			break
		}
		log.G(ctx).WithError(err).Warn("discarding the template")
	}
	return m.coldVM(ctx)
}

// key covers all that a saved guest depends on. QEMU's libraries and firmware are left to
// its own checks, and the host's kernel and clock rate to the id of the host's boot.
func (m machine) key() (template.Key, error) {
	host, err := node.Identity()
	if err != nil {
		return "", err
	}
	facts := append(m.args([api.Banks]bool{}), host, m.kernelArgs(), strconv.Itoa(m.Resources.CPUs))
	for _, path := range slices.Concat([]string{"/proc/self/exe", m.Files.QEMU, m.Files.Kernel, m.Files.Image}, m.Files.Modules) {
		info, err := os.Stat(path)
		if err != nil {
			return "", err
		}
		st := info.Sys().(*syscall.Stat_t)
		facts = append(facts, fmt.Sprint(st.Dev, st.Ino, st.Size, st.Mtim, st.Ctim))
	}
	return template.KeyOf(facts...), nil
}

func (m machine) coldVM(ctx context.Context) (*VM, error) {
	memory, err := m.banks.newMemory()
	if err != nil {
		return nil, err
	}
	defer template.CloseParts(memory)
	return m.launchToBoot(ctx, memory)
}

// makeTemplate boots a guest that belongs to no sandbox. It has no files, no network and no workload.
func (m machine) makeTemplate(ctx context.Context) (_ []template.Part, err error) {
	control, theirs, err := fdpass.ConnPair()
	if err != nil {
		return nil, err
	}
	defer control.Close()
	unread, link, err := fdpass.Pair()
	defer fdpass.Close(theirs, unread, link)
	if err != nil {
		return nil, err
	}
	m.Control, m.Network, m.Share = theirs, link, unread
	parts, err := m.banks.newMemory()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			template.CloseParts(parts)
		}
	}()
	vm, err := m.launchToBoot(ctx, parts)
	if err != nil {
		return nil, err
	}
	defer vm.Stop()
	defer context.AfterFunc(ctx, vm.process.Stop)()
	theirs.Close()

	greeting := m.banks.question()
	greeting.Template, greeting.CPUs = true, uint32(m.Resources.CPUs)
	var ready api.Readiness
	if err = api.Send(control, greeting); err == nil {
		err = vm.run()
	}
	if err == nil {
		if ready, err = api.Receive[api.Readiness](control); err != nil {
			err = errors.New("lost the connection to the guest")
		}
	}
	if err != nil {
		return nil, vm.explainStart(ctx, err)
	}
	state, err := vm.save()
	if err != nil {
		return nil, fmt.Errorf("save the guest: %w", cmp.Or(context.Cause(ctx), err))
	}
	for i, bank := range m.banks {
		parts[i].Common = bank.mayBeCommon && ready.Reserved[i]
	}
	log.G(ctx).WithField("common banks", ready.Reserved).Info("made a template")
	return append(parts, template.Part{File: state}), nil
}

// save stops the guest for good, and returns the state of its devices.
func (vm *VM) save() (*os.File, error) {
	state, err := memfile.New("device-state")
	if err != nil {
		return nil, err
	}
	vm.monitor.running.Store(false)
	if err = vm.command("stop", struct{}{}); err == nil {
		err = vm.migrate("migrate", state)
	}
	if err != nil {
		state.Close()
		return nil, err
	}
	return state, nil
}

var errRefused = errors.New("QEMU does not take the template")

// restore takes the template if it succeeds. QEMU starts while its memory is filled.
func (m machine) restore(ctx context.Context, t *template.Template) (*VM, error) {
	filled := make(chan error, 1)
	go func() { filled <- t.Fill() }()
	vm, err := m.launch(ctx, t.Parts[:statePart], "-incoming", "defer")
	if fillErr := <-filled; err != nil || fillErr != nil {
		if err == nil {
			vm.Stop()
		}
		return nil, errors.Join(err, fillErr)
	}
	m.Step("QEMU")
	defer context.AfterFunc(ctx, vm.process.Stop)()
	state := t.Parts[statePart].File
	defer state.Close()
	if err := vm.migrate("migrate-incoming", state); err != nil {
		return nil, errors.Join(errRefused, vm.explainStart(ctx, err))
	}
	vm.template = t
	return vm, nil
}

// Disown removes the template of a guest that has not come up, in case that is the cause.
func (vm *VM) Disown() error {
	if vm.template == nil {
		return nil
	}
	return vm.template.Discard()
}

type capabilities struct {
	Capabilities []capability `json:"capabilities"`
}

type capability struct {
	Capability string `json:"capability"`
	State      bool   `json:"state"`
}

// migrate saves or loads all of a VM but its memory, which is in files already.
func (vm *VM) migrate(command string, state *os.File) error {
	if err := vm.command("migrate-set-capabilities", capabilities{[]capability{{"x-ignore-shared", true}, {"events", true}}}); err != nil {
		return err
	}
	if err := vm.monitor.giveFile("state", state); err != nil {
		return err
	}
	if err := vm.command(command, map[string]string{"uri": "fd:state"}); err != nil {
		return err
	}
	select {
	case ok := <-vm.monitor.migrated:
		if ok {
			return nil
		}
	case <-vm.Done():
	}
	return fmt.Errorf("QEMU's %s failed", command)
}
