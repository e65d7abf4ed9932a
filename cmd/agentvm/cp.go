package main

import (
	"errors"
	"fmt"
	"os/signal"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api/filecopy"
	"github.com/agentvm/agentvm/launcher"
)

type copier struct {
	daemon
	container string
	maxMiB    uint32
}

func cpCommand() *cobra.Command {
	c := &copier{}
	cmd := &cobra.Command{
		Use:   "cp SOURCE DESTINATION",
		Short: "Copy a file or directory into or out of a running sandbox",
		Long: `Copy a file or directory into or out of a running sandbox.

One of the two is SANDBOX:PATH. With only :PATH, the sandbox is this project's, or else
the only container or pod, if that belongs to no other project. A SOURCE that ends in /. copies a
directory's contents. The guest does its side of the copy, so its links cannot steer it.`,
		Example: "  agentvm cp agent:/tmp/report.html .\n  agentvm cp fixtures/. ci/agent:/data",
		Args:    cobra.ExactArgs(2),
		RunE:    c.run,
	}
	cmd.Flags().StringVarP(&c.container, "container", "c", "", "the `NAME` of the container, in a pod that has several")
	cmd.Flags().Uint32Var(&c.maxMiB, "max-mib", 16<<10, "the most `MIB` to take from the sandbox")
	c.addDaemonFlags(cmd)
	return cmd
}

// cutSandbox splits SANDBOX:PATH. As for docker, a path that starts with / or . is the host's.
func cutSandbox(arg string) (sandbox, path string, inGuest bool) {
	if sandbox, path, inGuest = strings.Cut(arg, ":"); !inGuest || strings.HasPrefix(arg, "/") || strings.HasPrefix(arg, ".") {
		return "", arg, false
	}
	return sandbox, path, true
}

type copied struct {
	Sandbox     launcher.Sandbox `json:"sandbox"`
	Source      string           `json:"source"`
	Destination string           `json:"destination"`
}

func (c *copier) run(cmd *cobra.Command, args []string) error {
	from, source, out := cutSandbox(args[0])
	to, destination, in := cutSandbox(args[1])
	switch {
	case in == out:
		return errors.New("exactly one of the two paths must be SANDBOX:PATH; start a host's path that has a colon with ./")
	case source == "" || destination == "":
		return errors.New("a path is empty")
	case args[0] == "-" || args[1] == "-":
		return errors.New("- for a tar stream is not supported; name a file or directory")
	}
	client, sandbox, err := c.find(cmd, from+to)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, stop := signal.NotifyContext(cmd.Context(), unix.SIGINT, unix.SIGTERM)
	defer stop()
	job := launcher.Copy{Sandbox: sandbox, Container: c.container, Warn: func(text string) { tell(cmd, "%s", text) }}
	if in {
		job.Host, job.Guest = source, destination
		err = client.CopyIn(ctx, job)
	} else {
		job.Guest, job.Host = source, destination
		err = client.CopyOut(ctx, job, int64(c.maxMiB)<<20)
	}
	if errors.Is(err, filecopy.ErrTooManyBytes) {
		err = fmt.Errorf("%w; raise --max-mib from %d", err, c.maxMiB)
	}
	if err != nil {
		return fmt.Errorf("copy %s to %s: %w", args[0], args[1], err)
	}
	return show(cmd, copied{sandbox, source, destination})
}
