package layers

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/providers"
)

// UsesOwnProvider reports whether the agent is pointed at another provider than its default one.
func (s *Stack) UsesOwnProvider() bool { return s.Provider.Own }

// SecretValue returns the value of a secret that the host passes, from the agent's settings or the environment.
func (s *Stack) SecretValue(name string) string {
	if value, ok := s.Provider.Values[name]; ok {
		return value
	}
	return os.Getenv(name)
}

// checkCommands refuses a secret's command in a file that a sandbox can have written. No approval makes that safe,
// since the sandbox can also change what the command runs.
func checkCommands(layers []layer) (problems error) {
	for _, l := range layers {
		for _, command := range l.settings.Of(policy.KeySecretCommand) {
			if l.subject != "" {
				problems = errors.Join(problems, command.Source.Errorf(
					"%s would run on this machine, so a project's file cannot set it; put it in your own config, which `agentvm config paths` shows", command.Path()))
			}
		}
	}
	return problems
}

// resolveProvider must come before the groups are expanded, since it supplies secrets.
func (s *Stack) resolveProvider(layers []layer) {
	var all policy.Settings
	for _, l := range layers {
		all = append(all, l.settings...)
	}
	agent := filepath.Base(s.Program)
	if s.SigningIn {
		agent = ""
	}
	// On the host, the agent reads its settings itself.
	if s.Environment == "" || s.Environment.HasContainer() {
		s.Provider, s.ProviderProblem = providers.Resolve(providers.Input{
			Agent: agent, Args: s.Args, Policy: all, Environ: os.Environ(), SystemDir: "/etc", Unisolated: s.Environment == policy.InRunc,
			Stored: s.Dirs.Secrets().Has, Exposed: s.Checkout.Steers, ParseAssignment: parseAssignment, AWSRegion: s.AWSRegion,
		})
	}
	s.note(s.Provider.Notes...)
	for name := range s.Provider.Values {
		s.supplied[name] = true
	}
	for _, command := range slices.Concat(all, s.Provider.Settings).Of(policy.KeySecretCommand) {
		s.supplied[command.Name] = true
	}
}

// applyProvider takes the default provider out of the profiles, and opens the run's own in the last of them.
// So a later layer's network "none" drops that too.
func (s *Stack) applyProvider() {
	last := 0
	for i, l := range s.Layers {
		if slices.ContainsFunc(l, func(setting policy.Setting) bool {
			return setting.Source.Layer == policy.BundledLayer || setting.Source.Layer == policy.ProfileLayer
		}) {
			last = i
		}
		s.BaseChanged = s.BaseChanged || slices.ContainsFunc(l, func(setting policy.Setting) bool {
			return setting.Source.Layer == policy.BundledLayer && s.Provider.Replaces(setting)
		})
		s.Layers[i] = slices.DeleteFunc(l, s.Provider.Replaces)
	}
	s.Layers[last] = append(s.Layers[last], s.Provider.Egress...)
}
