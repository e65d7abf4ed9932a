// The guest agent is PID 1 of every agentvm guest. It mounts what the guest
// needs, sets up its network, and runs containers through crun for the shim.
//
// The host trusts nothing that it does. It is there so that the guest behaves
// well, and the host's helpers are there for when it does not.
package main

import (
	"context"
	"errors"
	"os"

	"github.com/containerd/ttrpc"
	"github.com/hashicorp/yamux"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/guest-agent/boot"
	"github.com/agentvm/agentvm/guest-agent/containers"
	"github.com/agentvm/agentvm/guest-agent/listeners"
	"github.com/agentvm/agentvm/guest-agent/network"
	"github.com/agentvm/agentvm/guest-agent/reaper"
	"github.com/agentvm/agentvm/guest-agent/streams"
)

func main() {
	containers.DispatchCopier()
	if os.Getpid() != 1 {
		logrus.Fatal("the guest agent only runs as PID 1 of an agentvm guest")
	}
	logrus.SetFormatter(&logrus.TextFormatter{DisableColors: true, DisableTimestamp: true})
	logrus.WithError(run()).Error("the guest agent is stopping")
	// Exiting would bury that line under a kernel panic. QEMU ends at a reboot.
	_ = unix.IoctlSetInt(unix.Stderr, unix.TCSBRK, 1)
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

// run does all that it can before the guest is saved as a template.
func run() error {
	if err := boot.Prepare(); err != nil {
		return err
	}
	port, portErr := boot.OpenControlPort()
	watcher, watchErr := listeners.Watch()
	server, serverErr := ttrpc.NewServer()
	if err := errors.Join(portErr, watchErr, serverErr); err != nil {
		return err
	}
	if err := network.RaiseLoopback(); err != nil {
		return err
	}
	if err := containers.Prepare(); err != nil {
		return err
	}
	accepted := streams.New()
	tasks := containers.NewService(reaper.Start(), accepted)
	server.Register(api.TaskService, tasks.Methods())
	server.Register(api.SandboxService, sandboxMethods(accepted, tasks, watcher))
	config := api.SessionConfig()
	// The host keeps the least window, since a guest could fill hundreds of them.
	config.MaxStreamWindowSize = 2 * api.BulkBytes

	if err := boot.AwaitSandbox(port, rehearse); err != nil {
		return err
	}
	if err := boot.MountShare(); err != nil {
		return err
	}
	session, err := yamux.Server(port, config)
	if err != nil {
		return err
	}
	accepted.Accept(session)
	return errors.Join(errors.New("the host hung up"), server.Serve(context.Background(), accepted.Listener()))
}
