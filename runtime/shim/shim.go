// Package shim is containerd's view of agentvm: the runtime v2 protocol, the
// task API, and each process's state. Package sandbox does the work.
package shim

import (
	"context"
	"os"

	"github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/containerd/v2/pkg/shutdown"
	"github.com/containerd/containerd/v2/plugins"
	"github.com/containerd/plugin"
	"github.com/containerd/plugin/registry"
	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/runtime/sandbox"
)

// Main runs whichever of a shim's roles this process was started in.
func Main() {
	sandbox.DispatchHelpers()
	dispatchGuard()
	if args := os.Args[1:]; len(args) > 0 && args[len(args)-1] == "start" {
		if err := runStart(args); err != nil {
			logrus.Fatal(err)
		}
		return
	}
	registry.Register(&plugin.Registration{
		Type:     plugins.TTRPCPlugin,
		ID:       "task",
		Requires: []plugin.Type{plugins.EventPlugin, plugins.InternalPlugin},
		InitFn:   newTaskPlugin,
	})
	shim.RunShim(context.Background(), manager{}, func(c *shim.Config) {
		// Every child is waited for by whoever started it.
		c.NoReaper, c.NoSubreaper = true, true
	})
}

func newTaskPlugin(ic *plugin.InitContext) (any, error) {
	publisher, err := ic.GetByID(plugins.EventPlugin, "publisher")
	if err != nil {
		return nil, err
	}
	sd, err := ic.GetByID(plugins.InternalPlugin, "shutdown")
	if err != nil {
		return nil, err
	}
	limitLog()
	return newService(ic.Context, publisher.(shim.Publisher), sd.(shutdown.Service)), nil
}
