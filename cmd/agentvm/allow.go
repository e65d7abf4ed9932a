package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/launcher"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
)

// changer is allow or deny, by its key.
type changer struct {
	source
	daemon
	key     *policy.Key
	sandbox string
	save    bool
}

func allowCommand() *cobra.Command {
	return (&changer{key: policy.KeyEgressAllow}).command("allow", "Let a running sandbox reach more hosts, within its tier's ceiling")
}

func denyCommand() *cobra.Command {
	return (&changer{key: policy.KeyEgressDeny}).command("deny", "Cut a running sandbox off from hosts, and end its connections to them")
}

func (c *changer) command(verb, short string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   verb + " HOST...",
		Short: short,
		Long: short + `.

HOST is an egress rule or a @group. Without --sandbox, the sandbox is this project's,
or else the only container or pod, if that belongs to no other project.`,
		Example:           fmt.Sprintf("  agentvm %s pypi.example\n  agentvm %[1]s --sandbox ci/agent --save git.corp.example:22", verb),
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: choices(policy.GroupNames()...),
		RunE:              c.run,
	}
	flags := cmd.Flags()
	flags.StringVarP(&c.sandbox, "sandbox", "s", "", "the `NAME` of the container or pod, or its id")
	flags.BoolVar(&c.save, "save", false, "also write it to the project's policy file")
	c.addDaemonFlags(cmd)
	return cmd
}

type changed struct {
	Rules   []policy.Rule     `json:"rules"`
	Sandbox *launcher.Sandbox `json:"sandbox,omitempty"`
	Saved   string            `json:"saved,omitempty"`
}

func (c *changer) run(cmd *cobra.Command, args []string) error {
	rules, err := c.expand(cmd, args)
	if err != nil {
		return err
	}
	// An agent can break the project's file, which must not stop a deny.
	draft, draftErr := c.draft(cmd)
	if draftErr != nil && c.key == policy.KeyEgressAllow {
		return draftErr
	}
	result, rows := changed{Rules: rules}, [][]string(nil)
	switch sandbox, err := c.apply(cmd, rules); {
	case err == nil:
		verb := map[*policy.Key]string{policy.KeyEgressAllow: "can now reach", policy.KeyEgressDeny: "is now cut off from"}[c.key]
		result.Sandbox, rows = &sandbox, append(rows, row(fmt.Sprintf("%s %s %s.", sandbox.Name, verb, strings.Join(args, ", "))))
	case c.save && c.sandbox == "" && errors.Is(err, launcher.ErrNoneRunning):
		tell(cmd, "%v", err)
	default:
		return err
	}
	waiting := false
	if draft != nil {
		waiting, draftErr = draft.Save(cmd.Context(), rules)
	}
	if draftErr != nil {
		return errors.Join(show(cmd, result, rows...), fmt.Errorf("it is not saved: %w", draftErr))
	}
	if waiting {
		tell(cmd, "the project's files have other changes too, so all wait for `agentvm trust`")
	}
	if draft != nil {
		result.Saved, rows = draft.Path, append(rows, row("Saved in "+draft.Path+"."))
	}
	return show(cmd, result, rows...)
}

// draft returns nil without --save.
func (c *changer) draft(cmd *cobra.Command) (*layers.Draft, error) {
	if !c.save {
		return nil, nil
	}
	stack, err := c.load(cmd, nil)
	if err != nil {
		return nil, err
	}
	return stack.Draft(c.key, slices.Compact(c.request.Flags.Values(c.key)))
}

// expand reads the user's files only for a group that is not bundled.
func (c *changer) expand(cmd *cobra.Command, args []string) (rules []policy.Rule, err error) {
	for _, arg := range args {
		ss, err := layers.FromFlag(c.key, arg)
		if err != nil {
			return nil, err
		}
		c.request.Flags = append(c.request.Flags, ss...)
	}
	asked, err := policy.NewGroups(func(string) bool { return false }).Expand(c.request.Flags)
	if err != nil {
		stack, err := c.load(cmd, nil)
		if err != nil {
			return nil, err
		}
		asked = stack.Layers[len(stack.Layers)-1]
	}
	n := asked.Policy().Network
	if rules = slices.Concat(n.Reachable(), n.Deny); len(rules) == 0 {
		return nil, fmt.Errorf("%s stands for no host", strings.Join(args, ", "))
	}
	return rules, nil
}

func (c *changer) apply(cmd *cobra.Command, rules []policy.Rule) (sandbox launcher.Sandbox, err error) {
	client, sandbox, err := c.find(cmd, c.sandbox)
	if err != nil {
		return sandbox, err
	}
	defer client.Close()
	change := policy.Change{Allow: rules}
	if c.key == policy.KeyEgressDeny {
		change = policy.Change{Deny: rules}
	}
	return sandbox, client.Change(cmd.Context(), sandbox, change)
}
