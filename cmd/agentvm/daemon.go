package main

import (
	"cmp"
	"os"
	"strings"

	"github.com/containerd/containerd/v2/defaults"
	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/launcher"
	"github.com/agentvm/agentvm/policy/layers"
)

// daemon is the containerd in which a command looks for a running sandbox.
type daemon struct{ address, namespace string }

func (d *daemon) addDaemonFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&d.address, "address", cmp.Or(os.Getenv("CONTAINERD_ADDRESS"), defaults.DefaultAddress), "containerd's `SOCKET`")
	flags.StringVarP(&d.namespace, "namespace", "n", os.Getenv("CONTAINERD_NAMESPACE"), "containerd's `NAMESPACE`, if not all")
}

// find returns the sandbox that [launcher.Choose] does, and a client for the caller to close.
func (d *daemon) find(cmd *cobra.Command, name string) (client *launcher.Client, sandbox launcher.Sandbox, err error) {
	if client, err = launcher.Connect(cmd.Context(), strings.TrimPrefix(d.address, "unix://")); err != nil {
		return nil, sandbox, err
	}
	all, err := client.Sandboxes(cmd.Context(), d.namespace)
	dir, _ := os.Getwd() // without one, no sandbox mounts it
	if err == nil {
		sandbox, err = launcher.Choose(all, name, layers.Resolve(dir))
	}
	if err != nil {
		client.Close()
		return nil, sandbox, err
	}
	return client, sandbox, nil
}
