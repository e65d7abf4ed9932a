package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/launcher/keeper"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/policy"
)

type publisher struct {
	launching
	sandbox string
	close   bool
}

func portCommand() *cobra.Command {
	var p publisher
	cmd := &cobra.Command{
		Use:   "port [[HOST:]GUEST...]",
		Short: "Publish a running sandbox's TCP ports on this machine's loopback, or list them",
		Long: `Publish a running sandbox's TCP ports on this machine's loopback, or list them.

They last until its VM stops. The policy's ports are published at every start.`,
		Example: "  agentvm port 3000\n  agentvm port 8080:80",
		RunE:    p.run,
	}
	cmd.Flags().StringVarP(&p.sandbox, "sandbox", "s", "", "the sandbox's `NAME`, if not this project's")
	cmd.Flags().BoolVar(&p.close, "close", false, "stop publishing them")
	complete(cmd, "sandbox", completeSandboxes)
	p.addLaunchFlags(cmd)
	return cmd
}

func (p *publisher) run(cmd *cobra.Command, args []string) error {
	var request keeper.Request
	for _, arg := range args {
		port, err := policy.ParsePublishedPort(arg)
		if err != nil {
			return err
		}
		request.Open = append(request.Open, port)
	}
	if p.close {
		request = keeper.Request{Close: request.Open}
	}
	records, err := p.open(cmd, false)
	if err == nil {
		records, err = choose(cmd, records, strings.Fields(p.sandbox))
	}
	if err != nil {
		return err
	}
	switch records = slices.DeleteFunc(records, func(r project.Record) bool {
		_, err := keeper.Ask(p.Store.Place(r.Name()), keeper.Request{})
		return err != nil
	}); {
	case len(records) == 0:
		return errors.New("the sandbox is not running; `agentvm run` or `agentvm shell` starts it")
	case len(records) > 1:
		return fmt.Errorf("%s and %s are both running; choose with --sandbox", records[0].Name(), records[1].Name())
	}
	reply, err := keeper.Ask(p.Store.Place(records[0].Name()), request)
	var rows [][]string
	for _, port := range reply.Ports {
		rows = append(rows, row(describePort(port)))
	}
	for _, problem := range reply.Problems {
		err = errors.Join(err, errors.New(problem))
	}
	return errors.Join(show(cmd, append([]policy.PublishedPort{}, reply.Ports...), rows...), err)
}

func describePort(p policy.PublishedPort) string {
	return fmt.Sprintf("127.0.0.1:%d leads to the sandbox's port %d", p.Host, p.Guest)
}

func (l *launching) showPorts(ports []policy.PublishedPort) {
	for _, port := range ports {
		if !l.reporter.Quiet {
			l.reporter.Say(describePort(port))
		}
	}
}

const keepName = "keep"

func keepCommand() *cobra.Command {
	return &cobra.Command{
		Use: keepName + " ADDRESS NAMESPACE DIRECTORY NAME", Short: "Be a running sandbox's keeper", Hidden: true, Args: cobra.ExactArgs(4),
		RunE: func(cmd *cobra.Command, args []string) error {
			engine, err := newEngine(args[0], args[1], args[2])
			if err != nil {
				return err
			}
			running, err := engine.Find(cmd.Context(), args[3])
			if running == nil {
				return err
			}
			return keeper.Serve(cmd.Context(), running, project.Store{Runtime: args[2]}.Place(args[3]))
		},
	}
}
