package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"github.com/containerd/containerd/v2/defaults"
	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/launcher"
	daemons "github.com/agentvm/agentvm/launcher/daemon"
)

// daemon is the containerd in which a command looks for a running sandbox.
type daemon struct{ address, namespace string }

func (d *daemon) addDaemonFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&d.address, "address", "", "containerd's `SOCKET`, if not CONTAINERD_ADDRESS, the system's or your private one")
	flags.StringVarP(&d.namespace, "namespace", "n", os.Getenv("CONTAINERD_NAMESPACE"), "containerd's `NAMESPACE`, if not all")
}

// socket falls back to the system's, so that connecting says why that cannot be used.
func (d *daemon) socket(ctx context.Context) (string, error) {
	if d.address != "" {
		return strings.TrimPrefix(d.address, "unix://"), nil
	}
	found, err := daemons.Find(ctx)
	if errors.Is(err, daemons.ErrNone) {
		err = nil
	}
	return cmp.Or(found.Address, defaults.DefaultAddress), err
}

// find returns the sandbox of that name or else the project's, and a client for the caller to close.
func (d *daemon) find(cmd *cobra.Command, name string) (client *launcher.Client, sandbox launcher.Sandbox, err error) {
	address, err := d.socket(cmd.Context())
	if err != nil {
		return nil, sandbox, err
	}
	if client, err = launcher.Connect(cmd.Context(), address); err != nil {
		return nil, sandbox, err
	}
	all, err := client.Sandboxes(cmd.Context(), d.namespace)
	if err == nil {
		sandbox, err = chooseRunning(cmd.Context(), all, name)
	}
	if err != nil {
		client.Close()
		return nil, sandbox, err
	}
	return client, sandbox, nil
}

func chooseRunning(ctx context.Context, all []launcher.Sandbox, name string) (launcher.Sandbox, error) {
	if name != "" {
		return launcher.Named(all, name)
	}
	here, err := locate(ctx)
	if err != nil {
		return launcher.Sandbox{}, err
	}
	return launcher.Choose(all, here)
}
