package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/launcher/hostsecret"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/github"
	"github.com/agentvm/agentvm/policy/layers"
	"github.com/agentvm/agentvm/policy/plan"
	"github.com/agentvm/agentvm/runtime/node"
)

const nodeConfigFlag = "node-config"

func nodeConfig(cmd *cobra.Command) (node.Config, error) {
	return node.Load(cmd.Flag(nodeConfigFlag).Value.String())
}

// source is the flags that say which policy a command is about.
type source struct {
	request      layers.Request
	trust, event string
	// asked is the tier that a flag, variable or event set, and why says which.
	asked policy.Tier
	why   string
}

// keyFlag adds each use of a key's flag to a layer.
type keyFlag struct {
	key   *policy.Key
	layer *policy.Settings
}

func (f keyFlag) String() string { return "" }

func (f keyFlag) Type() string { return layers.FlagForm(f.key) }

func (f keyFlag) Set(argument string) error {
	ss, err := layers.FromFlag(f.key, argument)
	*f.layer = append(*f.layer, ss...)
	return err
}

// register adds the flags that choose files, and a flag for each of some keys.
func (s *source) register(cmd *cobra.Command, keys ...*policy.Key) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&s.request.PolicyFile, "policy", "", "a policy `FILE` to lay over the project's")
	for _, key := range keys {
		if key.Flag == "" {
			continue
		}
		if flag := flags.VarPF(keyFlag{key, &s.request.Flags}, key.Flag, "", key.Help); key.Type.IsSwitch() {
			flag.NoOptDefVal = "true"
		}
	}
	complete(cmd, "profile", completeProfiles)
}

// registerAll adds those of the tier, and of every key.
func (s *source) registerAll(cmd *cobra.Command) {
	cmd.Flags().StringVar(&s.trust, "trust", "", "lower the run's `TIER`: owner, collaborator or untrusted")
	cmd.Flags().StringVar(&s.event, "github-event", "", "derive the tier from the GitHub Actions event in `FILE`")
	s.register(cmd, policy.Keys...)
	complete(cmd, "trust", choices(policy.TierNames...))
	complete(cmd, "network", choices("none", "public", "private", "host"))
	complete(cmd, "egress-allow", choices(policy.GroupNames()...))
	complete(cmd, "egress-deny", choices(policy.GroupNames()...))
	complete(cmd, "socket", choices(policy.SocketKinds...))
}

func choices(words ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

func complete(cmd *cobra.Command, flag string, f cobra.CompletionFunc) {
	_ = cmd.RegisterFlagCompletionFunc(flag, f) // it fails only for a flag that does not exist
}

// splitCommand returns the arguments before --, and the command after it.
func splitCommand(cmd *cobra.Command, args []string) (own, command []string) {
	if at := cmd.ArgsLenAtDash(); at >= 0 && at <= len(args) {
		return args[:at], args[at:]
	}
	return args, nil
}

// ownArgs allows that many arguments before any command.
func ownArgs(most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if own, _ := splitCommand(cmd, args); len(own) > most {
			return fmt.Errorf("unexpected argument %q; a command goes after --", own[most])
		}
		return nil
	}
}

// findTier takes the lowest that anything asks for.
func (s *source) findTier(cmd *cobra.Command, config node.Config) error {
	lower := func(tier policy.Tier, why string) {
		if s.asked == 0 || tier < s.asked {
			s.asked, s.why = tier, why
		}
	}
	variable := strings.TrimSpace(os.Getenv(layers.TrustVariable))
	for _, asking := range []struct {
		name, value string
		given       bool
	}{
		{"--trust", s.trust, cmd.Flags().Changed("trust")},
		{layers.TrustVariable, variable, variable != ""},
	} {
		if !asking.given {
			continue
		}
		tier, err := policy.ParseTier(asking.value)
		if err != nil {
			return fmt.Errorf("%s: %w", asking.name, err)
		}
		lower(tier, asking.name+" says so")
	}
	// An empty path, as from a variable that is not set, must not mean the owner's tier.
	if cmd.Flags().Changed("github-event") {
		tier, why, err := github.Tier(s.event, config.GitHub)
		if err != nil {
			return err
		}
		lower(tier, why)
	}
	s.request.Tier = min(cmp.Or(s.asked, policy.Owner), config.TierFor(false))
	if s.request.Tier != s.asked {
		s.why = "that is the node's default"
	}
	return nil
}

// load reads the layers for a command, which may be empty.
func (s *source) load(cmd *cobra.Command, args []string) (*layers.Stack, error) {
	config, err := nodeConfig(cmd)
	if err != nil {
		return nil, err
	}
	if err := s.findTier(cmd, config); err != nil {
		return nil, err
	}
	if _, command := splitCommand(cmd, args); len(command) > 0 {
		s.request.Program, s.request.Args = command[0], command[1:]
	}
	if cmd.Flags().Changed("policy") && s.request.PolicyFile == "" {
		return nil, fmt.Errorf("--policy is empty")
	}
	s.request.Node, s.request.Defaults = config.Node, config.Defaults()
	s.request.AWSRegion = func(profile string) string { return hostsecret.AWSRegion(cmd.Context(), profile) }
	return layers.Load(cmd.Context(), s.request)
}

// plan returns the plan for this machine, or for a cluster.
func (s *source) plan(cmd *cobra.Command, args []string, remote bool) (*layers.Stack, *plan.Plan, error) {
	stack, err := s.load(cmd, args)
	if err != nil {
		return nil, nil, err
	}
	options := plan.Options{Remote: remote, Tier: stack.Tier}
	if remote && s.asked == 0 {
		options.Tier = 0 // the cluster has its own default
	}
	p, err := plan.New(stack, options)
	if err != nil && s.asked != 0 {
		tell(cmd, "the tier is %s: %s", stack.Tier, s.why)
	}
	return stack, p, err
}

// announce says which profile and tier were chosen, unless neither was.
func (s *source) announce(cmd *cobra.Command, stack *layers.Stack) {
	switch choice := stack.Profile; {
	case choice.Source.Layer == policy.ProfileLayer:
		tell(cmd, "the profile is %s, which claims %q at %s", choice.Value, stack.Program, choice.Source)
	case stack.Program != "" || slices.Contains([]policy.Layer{policy.FlagLayer, policy.VariableLayer}, choice.Source.Layer):
		tell(cmd, "the profile is %s, by %s", choice.Value, choice.Source)
	}
	if s.asked != 0 || stack.Tier != policy.Owner {
		tell(cmd, "the tier is %s: %s", stack.Tier, s.why)
	}
}
