package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/agentvm/agentvm/launcher/box"
	containerd "github.com/agentvm/agentvm/launcher/daemon"
	"github.com/agentvm/agentvm/launcher/progress"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/launcher/session"
	"github.com/agentvm/agentvm/policy/layers"
	"github.com/agentvm/agentvm/policy/xdg"
	"github.com/agentvm/agentvm/runtime/node"
)

// launching is what the commands for a user's own sandboxes have in common.
type launching struct {
	session.Launcher
	namespace string
	reporter  progress.Reporter
}

func (l *launching) addLaunchFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&l.namespace, "namespace", cmp.Or(os.Getenv("CONTAINERD_NAMESPACE"), "agentvm"), "containerd's `NAMESPACE`")
	cmd.Flags().BoolVarP(&l.reporter.Quiet, "quiet", "q", false, "print only warnings and errors")
}

// prepare finds the user's directories, and reaches no containerd.
func (l *launching) prepare(cmd *cobra.Command) error {
	dirs, err := layers.UserDirs()
	if err != nil {
		return err
	}
	l.Store.State = dirs.State
	if l.Store.Data, err = xdg.Data.Path(""); err != nil {
		return err
	}
	if l.Store.Runtime, err = containerd.RuntimeDir(); err != nil {
		return err
	}
	l.reporter.Out, l.reporter.Escape = cmd.ErrOrStderr(), escape
	if isTerminal(cmd.ErrOrStderr()) {
		l.reporter.Width, _, _ = term.GetSize(syscall.Stderr) // without a width, it counts as a file
	}
	l.UI = session.UI{
		Begin: l.reporter.Begin, Output: &l.reporter,
		Warn:       func(text string) { l.reporter.Say("warning: " + text) },
		Confirm:    func(question string) bool { return confirm(cmd, question) },
		CanConfirm: func() bool { return canAsk(cmd) },
	}
	return nil
}

// connect starts a private containerd if it must and may. Otherwise there can be none, and so no engine.
func (l *launching) connect(cmd *cobra.Command, mayStart bool) error {
	d, err := l.findDaemon(cmd.Context(), mayStart)
	if errors.Is(err, containerd.ErrNone) {
		return nil
	} else if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if l.Engine, err = newEngine(d.Address, l.namespace, l.Store.Runtime); err != nil {
		return err
	}
	l.Rootless, l.Snapshotter, l.Inside = node.Rootless(), cmp.Or(os.Getenv("CONTAINERD_SNAPSHOTTER"), defaults.DefaultSnapshotter), node.InstalledBeside(self, "agentvm-inside")
	l.KeeperArgs = func(name string) []string { return []string{keepName, d.Address, l.namespace, l.Store.Runtime, name} }
	if path := cmd.Flag(nodeConfigFlag).Value.String(); path != "" {
		l.NodeConfig, err = filepath.Abs(path)
	}
	return err
}

func (l *launching) findDaemon(ctx context.Context, mayStart bool) (containerd.Daemon, error) {
	if !mayStart {
		return containerd.Find(ctx)
	}
	defer l.UI.Begin("starting a containerd of your own")()
	return containerd.Ensure(ctx, nil)
}

func newEngine(address, namespace, runtimeDir string) (*box.Engine, error) {
	c, err := client.New(address, client.WithDefaultNamespace(namespace))
	if err != nil {
		return nil, err
	}
	e := &box.Engine{Client: c, Dir: filepath.Join(runtimeDir, "streams")}
	return e, os.MkdirAll(e.Dir, 0o700)
}

// open is prepare and connect, and returns the records.
func (l *launching) open(cmd *cobra.Command, mayStart bool) ([]project.Record, error) {
	if err := l.prepare(cmd); err != nil {
		return nil, err
	}
	records := l.list(cmd)
	return records, l.connect(cmd, mayStart && len(records) > 0)
}

// list warns of the records that cannot be read.
func (l *launching) list(cmd *cobra.Command) []project.Record {
	records, unread := l.Store.List()
	for _, name := range slices.Sorted(maps.Keys(unread)) {
		tell(cmd, "warning: %v", unread[name])
	}
	return records
}

// choose returns the sandboxes that are named, or without names this project's but for its worktrees.
func choose(cmd *cobra.Command, records []project.Record, names []string) (chosen []project.Record, err error) {
	for _, name := range names {
		r, err := project.Named(records, name)
		if err != nil {
			return nil, err
		}
		chosen = append(chosen, r)
	}
	if len(names) > 0 {
		return chosen, nil
	}
	dirs, err := layers.UserDirs()
	if err != nil {
		return nil, err
	}
	checkout, err := layers.FindCheckout(cmd.Context(), dirs)
	for _, r := range records {
		if r.Project == checkout.Top() && r.Worktree == "" {
			chosen = append(chosen, r)
		}
	}
	if err == nil && len(chosen) == 0 {
		err = fmt.Errorf("%s has no sandbox; `agentvm ls` lists those that you can name", checkout.Top())
	}
	return chosen, err
}

func completeSandboxes(cmd *cobra.Command, _ []string, start string) (names []string, _ cobra.ShellCompDirective) {
	var l launching
	if l.prepare(cmd) == nil {
		records, _ := l.Store.List() // the others will do
		for _, r := range records {
			if strings.HasPrefix(r.Name(), start) {
				names = append(names, r.Name())
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
