package vmm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/digitalocean/go-qemu/qmp"

	"github.com/agentvm/agentvm/runtime/paths"
)

// Version is a QEMU release.
type Version struct{ Major, Minor int }

// minVersion is the oldest QEMU that agentvm runs on.
var minVersion = Version{7, 2}

func (v Version) String() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

// Check fails for a QEMU that is too old.
func (v Version) Check() error {
	if v.Major < minVersion.Major || v.Major == minVersion.Major && v.Minor < minVersion.Minor {
		return fmt.Errorf("QEMU %s is too old; install %s or newer", v, minVersion)
	}
	return nil
}

// monitor is the QMP connection.
type monitor struct {
	qmp *qmp.SocketMonitor
	// halted is set when QEMU stopped the guest's CPUs by itself.
	halted atomic.Bool
	close  func()
}

// listenMonitor returns a monitor, and the listening socket in whose backlog it
// waits for QEMU. go-qemu can only dial a path, so one exists until then.
func listenMonitor(dir string) (*monitor, *os.File, error) {
	d, err := os.Open(dir)
	if err != nil {
		return nil, nil, err
	}
	defer d.Close()
	// A bundle's path can be longer than a socket's may be.
	path := paths.OfFD(d.Fd()) + "/qmp.sock"
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	socket, err := listener.File()
	if err != nil {
		return nil, nil, err
	}
	conn, err := qmp.NewSocketMonitor("unix", path, time.Second)
	if err != nil {
		socket.Close()
		return nil, nil, err
	}
	return &monitor{qmp: conn, close: sync.OnceFunc(func() { _ = conn.Disconnect() })}, socket, nil
}

// run lets the guest boot. If QEMU halts it later, as it does on a KVM
// emulation failure, run calls onHalt: nothing else would ever happen.
func (m *monitor) run(onHalt func()) error {
	if err := m.qmp.Connect(); err != nil {
		return errors.New("QEMU did not start")
	}
	if err := (Version{m.qmp.Version.QEMU.Major, m.qmp.Version.QEMU.Minor}).Check(); err != nil {
		return err
	}
	events, err := m.qmp.Events(context.Background())
	if err != nil {
		return err
	}
	go func() {
		for event := range events {
			if event.Event == "STOP" && !m.halted.Swap(true) {
				go onHalt()
			}
		}
	}()
	if _, err := execute[struct{}](m, "cont", struct{}{}); err != nil {
		return fmt.Errorf("QEMU did not run the guest: %w", err)
	}
	return nil
}

// execute runs a command, and returns its result.
func execute[Result, Arguments any](m *monitor, command string, arguments Arguments) (Result, error) {
	var reply struct{ Return Result }
	data, err := json.Marshal(qmp.Command{Execute: command, Args: arguments})
	if err == nil {
		data, err = m.qmp.Run(data)
	}
	if err == nil {
		err = json.Unmarshal(data, &reply)
	}
	return reply.Return, err
}

func (m *monitor) fault() error {
	if m.halted.Load() {
		return errors.New("QEMU halted the guest, which it does when the accelerator cannot run it")
	}
	return nil
}
