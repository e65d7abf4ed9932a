package session

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/launcher/home"
	"github.com/agentvm/agentvm/launcher/hostsecret"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
	"github.com/agentvm/agentvm/policy/providers"
)

// addSources lists the secrets that the keeper renews.
func (w *Wish) addSources() {
	for _, command := range w.Plan.Commands {
		w.Sources.Add(command.Secret, hostsecret.Origin{Command: command.Script, Lifetime: command.Lifetime})
	}
	if w.Plan.AWS != nil {
		w.Sources.Add(providers.AWSAccessKey, hostsecret.Origin{AWS: w.Plan.AWS})
	}
	if len(w.Sources.Sources) > 0 {
		w.Sources.Environ = w.Stack.Checkout.Tools().Environ()
	}
}

// FetchSecrets runs the secrets' commands in the foreground, where they can ask the user. It must follow the approval of the
// project's files. A session that joins others leaves it to the keeper, which has the values.
func (l *Launcher) FetchSecrets(ctx context.Context, w *Wish, stderr io.Writer) error {
	isolates := w.Record.Environment.Isolates()
	if place := l.Store.Place(w.Record.Name()); isolates && place.HasSessions() && readState(place).Sources == w.sourcesChecksum() {
		return nil
	}
	if err := w.Sources.Fetch(ctx, stderr); err != nil || isolates {
		return err
	}
	for _, entry := range w.Sources.Variables() {
		name, _, _ := strings.Cut(entry, "=")
		w.Secrets = append(w.Secrets, name)
	}
	w.fetched = w.Sources.Variables()
	w.Spec.Env, w.Sources = box.Merged(w.Spec.Env, w.fetched), hostsecret.Config{}
	return nil
}

func (w *Wish) sourcesChecksum() string { return checksum(w.Plan.Commands) + checksum(w.Plan.AWS) }

// providerHosts returns those that the run has in place of the default ones, or beside them.
func (w *Wish) providerHosts() string {
	var hosts []string
	for _, rule := range w.Stack.Provider.Egress.Policy().Network.Reachable() {
		hosts = append(hosts, rule.String())
	}
	slices.Sort(hosts)
	return strings.Join(slices.Compact(hosts), ", ")
}

// patchSettings gives the agent in the guest those of its settings that choose the provider.
func (w *Wish) patchSettings(files *home.Files) error {
	copies := w.Plan.Settings.IsOn(policy.KeyCopySettings) && w.Record.Tier != policy.Untrusted
	for _, patch := range w.Stack.Provider.Patches {
		if err := files.Patch(patch, copies); err != nil {
			return err
		}
	}
	return nil
}

// inheritProvider gives this process the variables with which the sandbox's sessions chose their provider.
// It reports false if this terminal has another provider, to which their keys must not go.
func inheritProvider(has state, running *box.Box, r *layers.Request) (bool, error) {
	missing, ok := has.ProviderOrigin.Missing(os.Getenv, func(name string) string { return box.Getenv(running.Env(), name) })
	for name, value := range missing {
		if err := os.Setenv(name, value); err != nil {
			return false, err
		}
	}
	if r.Args == nil {
		r.Args = has.ProviderOrigin.Args
	}
	return ok, nil
}

// checkInherited fails if a key that was taken from the sandbox's sessions could go to another provider than theirs.
// Arguments and an agent's settings choose one too, which [inheritProvider] does not see.
func (l *Launcher) checkInherited(wished state) error {
	for _, name := range l.inherited {
		if wished.Provider != l.inheritedFrom && slices.Contains(wished.Secrets, name) && !policy.IsForgeToken(name) {
			return fmt.Errorf("the sandbox's other sessions have %s for another provider than this run's; end them with `agentvm stop`, or work beside them with --worktree", name)
		}
	}
	return nil
}
