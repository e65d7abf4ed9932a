// Package holder provides the host process that stands for a container.
//
// Clients aim CNI and `cp` at /proc/PID of a task, so its pid must be a host
// process in the pod's network namespace and rooted at the container's rootfs.
// A holder is that process. It does nothing else.
package holder

import (
	"context"

	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/runtime/jail"
)

const role jail.Role[struct{}] = "agentvm-holder"

// Holder is a running holder.
type Holder = jail.Process[struct{}]

// Dispatch runs the holder if this process was started as one.
func Dispatch() {
	role.Dispatch(func() jail.Handler[struct{}] {
		// A host can forbid programs that are in no file.
		logrus.WithError(becomeWaiter()).Debug("the holder stays as it is")
		return nil
	})
}

// Start starts a holder rooted at rootfs.
func Start(ctx context.Context, rootfs string, network jail.Network) (*Holder, error) {
	return role.Start(ctx, jail.Confinement{User: jail.OwnUser(), Root: rootfs, Syscalls: waiterSyscalls}, network)
}
