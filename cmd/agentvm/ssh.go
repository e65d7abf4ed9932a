package main

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/launcher/inside"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/launcher/session"
	"github.com/agentvm/agentvm/launcher/sshconfig"
	"github.com/agentvm/agentvm/policy"
)

const sshProxyName = "ssh-proxy"

func sshConfigCommand() *cobra.Command {
	var (
		l               launching
		printOnly, undo bool
	)
	cmd := &cobra.Command{
		Use:   "ssh-config",
		Short: "Let ssh, sftp and editors reach each sandbox as NAME.agentvm",
		Long: `Let ssh, sftp and editors reach each sandbox as NAME.agentvm.

It adds one Include to ~/.ssh/config, of a file that agentvm keeps up to date.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := l.prepare(cmd); err != nil {
				return err
			}
			config, hosts := filepath.Join(os.Getenv("HOME"), ".ssh", "config"), l.sshHosts(cmd)
			switch {
			case printOnly:
				text, err := sshconfig.Text(hosts)
				_, writeErr := io.WriteString(cmd.OutOrStdout(), text)
				return errors.Join(err, writeErr)
			case undo:
				if err := sshconfig.SetIncluded(config, l.sshFile(), false); err != nil {
					return err
				}
				return os.RemoveAll(l.sshFile())
			}
			if err := sshconfig.Write(l.sshFile(), hosts); err != nil {
				return err
			}
			if err := sshconfig.SetIncluded(config, l.sshFile(), true); err != nil {
				return err
			}
			names, rows := []string{}, [][]string{row(config + " now leads to each of your sandboxes, and to those that you make later.")}
			for _, h := range hosts {
				name := h.Names[0] + sshconfig.Suffix
				names, rows = append(names, name), append(rows, row("  ssh "+name))
			}
			return show(cmd, names, rows...)
		},
	}
	cmd.Flags().BoolVar(&printOnly, "print", false, "print the hosts, and write nothing")
	cmd.Flags().BoolVar(&undo, "undo", false, "take the Include out again")
	cmd.MarkFlagsMutuallyExclusive("print", "undo")
	l.addLaunchFlags(cmd)
	return cmd
}

func (l *launching) sshFile() string { return filepath.Join(l.Store.State, "ssh_config") }

func (l *launching) sshHosts(cmd *cobra.Command) (hosts []sshconfig.Host) {
	records, _ := l.Store.List() // `agentvm ls` tells of the others
	self, _ := os.Executable()   // there is one, with /proc
	for _, r := range records {
		if !r.Environment.HasContainer() {
			continue
		}
		h := sshconfig.Host{Names: []string{r.Name()}, Proxy: []string{self, sshProxyName, "--namespace", l.namespace, r.Name()}}
		if _, err := project.Named(records, r.ShortName()); err == nil {
			h.Names = []string{r.ShortName(), r.Name()}
		}
		if path, err := filepath.Abs(cmd.Flag(nodeConfigFlag).Value.String()); err == nil && cmd.Flag(nodeConfigFlag).Changed {
			h.Proxy = append(h.Proxy, "--"+nodeConfigFlag, path)
		}
		hosts = append(hosts, h)
	}
	return hosts
}

// refreshSSHConfig does nothing for a user who has not asked for one.
func (l *launching) refreshSSHConfig(cmd *cobra.Command) {
	if _, err := os.Stat(l.sshFile()); err != nil {
		return
	}
	if err := sshconfig.Write(l.sshFile(), l.sshHosts(cmd)); err != nil {
		l.UI.Warn(err.Error())
	}
}

func sshProxyCommand() *cobra.Command {
	var w wisher
	cmd := &cobra.Command{
		Use: sshProxyName + " NAME", Short: "Be ssh's ProxyCommand for a sandbox", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, hangUp := signal.NotifyContext(cmd.Context(), syscall.SIGHUP, syscall.SIGTERM, syscall.SIGPIPE)
			defer hangUp()
			cmd.SetContext(ctx)
			s, err := w.sessionNamed(cmd, args[0])
			if err != nil {
				return err
			}
			defer s.Close()
			_, err = s.Run(ctx, box.Process{Args: []string{inside.Program, inside.SSH}, Env: s.Env, Stdin: os.Stdin, Stdout: box.OnFailure(os.Stdout, hangUp), Stderr: &w.reporter})
			if ctx.Err() != nil {
				return nil
			}
			return err
		},
	}
	w.addLaunchFlags(cmd)
	w.registerAll(cmd)
	return cmd
}

// sessionNamed joins a sandbox, or starts it as `agentvm shell` would in its project.
func (r *wisher) sessionNamed(cmd *cobra.Command, name string) (*session.Session, error) {
	records, err := r.open(cmd, true)
	if err != nil {
		return nil, err
	}
	record, err := project.Named(records, name)
	if err != nil {
		return nil, err
	}
	if s, err := r.Join(cmd.Context(), record.Name()); s != nil || err != nil {
		return s, err
	}
	r.worktree = record.Worktree
	if err := os.Chdir(record.Project); err != nil {
		return nil, err
	}
	if err := os.Setenv("PWD", record.Project); err != nil {
		return nil, err
	}
	if err := cmd.Flags().Set("trust", record.Tier.String()); err != nil {
		return nil, err
	}
	if err := cmd.Flags().Set(policy.KeyEnvironment.Flag, string(record.Environment)); err != nil {
		return nil, err
	}
	w, err := r.wish(cmd, "")
	if err == nil && w.Record.Identity != record.Identity {
		err = errors.New("its project now has another sandbox; `agentvm shell` there starts that")
	}
	if err == nil {
		err = r.settle(cmd, w)
	}
	if err != nil {
		return nil, err
	}
	return r.attach(cmd, w)
}
