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
	// running is set while the guest's CPUs should run, and halted when QEMU then stopped them by itself.
	running, halted atomic.Bool
	// migrated tells whether saving or loading has worked.
	migrated chan bool
	close    func()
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
	return &monitor{qmp: conn, migrated: make(chan bool, 1), close: sync.OnceFunc(func() { _ = conn.Disconnect() })}, socket, nil
}

// connect waits for QEMU. If that halts the guest later, as it does on a KVM
// emulation failure, onHalt is called: nothing else would ever happen.
func (m *monitor) connect(onHalt func()) error {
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
			switch status := event.Data["status"]; {
			case event.Event == "STOP" && m.running.Load() && !m.halted.Swap(true):
				go onHalt()
			case event.Event == "MIGRATION" && (status == "completed" || status == "failed") && len(m.migrated) == 0:
				m.migrated <- status == "completed"
			}
		}
	}()
	return nil
}

// giveFile hands QEMU a descriptor, which a later command can name.
func (m *monitor) giveFile(name string, file *os.File) error {
	command, err := json.Marshal(qmp.Command{Execute: "getfd", Args: map[string]string{"fdname": name}})
	if err == nil {
		_, err = m.qmp.RunWithFile(command, file)
	}
	return err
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
