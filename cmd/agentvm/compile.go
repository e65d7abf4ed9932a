package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/policy/compile"
	"github.com/agentvm/agentvm/policy/configfile"
)

type compiler struct {
	source
	consent
	format string
	job    compile.Job
}

func compileCommand() *cobra.Command {
	var c compiler
	cmd := &cobra.Command{
		Use:   "compile [FILE] [-- COMMAND...]",
		Short: "Turn the policy into a container tool's flags, or put it into a manifest",
		Long: `Turn the policy into a container tool's flags, or put it into a manifest.

FILE is a Kubernetes manifest, a Compose file or an OCI config, or - for the standard
input. It is printed with the policy put in. COMMAND lets a profile claim its program,
and is what a manifest that is made from nothing runs.`,
		Example: `  eval "nerdctl run --rm $(agentvm compile --format nerdctl) IMAGE COMMAND"
  agentvm compile --format kubernetes job.yaml | kubectl apply -f -`,
		Args: ownArgs(1),
		RunE: c.run,
	}
	cmd.Flags().StringVar(&c.format, "format", string(compile.Nerdctl), "the `TOOL` to write for: "+strings.Join(compile.FormatNames, ", "))
	cmd.Flags().StringSliceVar(&c.job.Only, "only", nil, "the `NAME`s of the containers or services in FILE that are the agent's")
	complete(cmd, "format", choices(compile.FormatNames...))
	c.consent.register(cmd)
	c.registerAll(cmd)
	return cmd
}

func (c *compiler) run(cmd *cobra.Command, args []string) error {
	format, err := c.readArguments(cmd, args)
	if err != nil {
		return err
	}
	stack, p, err := c.plan(cmd, args, format == compile.Kubernetes)
	if err != nil {
		return err
	}
	c.announce(cmd, stack)
	c.job.Plan = p
	output, err := format.Write(c.job)
	if err != nil {
		return err
	}
	warn(cmd, slices.Concat(p.Notes, p.Stops(), format.Notes(c.job)))
	if len(stack.Changes) > 0 {
		if err := c.ask(cmd, stack, describeChanges(stack.Changes)); err != nil {
			return err
		}
	}
	if err := stack.Accept(); err != nil {
		return err
	}
	if err := p.Prepare(); err != nil {
		return err
	}
	_, err = io.WriteString(cmd.OutOrStdout(), output)
	return err
}

func (c *compiler) readArguments(cmd *cobra.Command, args []string) (compile.Format, error) {
	format, err := compile.ParseFormat(c.format)
	if err != nil {
		return "", err
	}
	if wantsJSON(cmd) && !cmd.Flags().Changed("format") {
		format = compile.JSON
	}
	own, command := splitCommand(cmd, args)
	switch c.job.Command = command; {
	case wantsJSON(cmd) && format != compile.JSON && format != compile.OCI:
		return "", fmt.Errorf("the %s format is not JSON; leave out --format or --json", format)
	case len(c.job.Only) > 0 && format != compile.Kubernetes && format != compile.Compose:
		return "", errors.New("--only is for the kubernetes and compose formats")
	case len(own) == 0:
		return format, nil
	case !format.Patches():
		return "", fmt.Errorf("the %s format patches no file; a policy goes after --policy, and a command after --", format)
	case own[0] == "-":
		c.job.DocumentName = "the standard input"
		c.job.Document, err = io.ReadAll(io.LimitReader(cmd.InOrStdin(), configfile.MaxBytes+1))
	default:
		c.job.DocumentName = own[0]
		c.job.Document, err = configfile.Read(own[0])
	}
	return format, err
}
