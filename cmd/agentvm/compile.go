package main

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/compile"
	"github.com/agentvm/agentvm/policy/configfile"
	"github.com/agentvm/agentvm/policy/layers"
)

type compiler struct {
	source
	consent
	// path is that of the file to patch.
	format, path string
	job          compile.Job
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
	if err := c.checkDocument(stack, format); err != nil {
		return err
	}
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

// checkDocument refuses a stranger's file, which could mount and pass whatever it
// liked. A cluster bounds a pod itself, so one's own manifest may be for that tier.
func (c *compiler) checkDocument(stack *layers.Stack, format compile.Format) error {
	if stack.Tier != policy.Untrusted || c.path == "" || format == compile.Kubernetes && c.event == "" {
		return nil
	}
	path, err := filepath.Abs(c.path)
	if err == nil && stack.Checkout.Steers(path) {
		err = fmt.Errorf("%s is the checkout's own, and in the untrusted tier those files only narrow; patch one from elsewhere", c.path)
	}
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
		c.job.DocumentName, c.path = own[0], own[0]
		c.job.Document, err = configfile.Read(own[0])
	}
	return format, err
}
