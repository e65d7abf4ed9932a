package session

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/launcher/inside"
	"github.com/agentvm/agentvm/launcher/login"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/launcher/receipt"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
	"github.com/agentvm/agentvm/policy/providers"
)

const stateFile = "state.json"

// state is what a running sandbox has. It lasts no longer than the VM, and one that cannot be read only has that start again.
type state struct {
	// Fixed holds a checksum of each thing that takes a new VM to change, by what users call it.
	Fixed map[string]string
	// MountSources are what the mounts had at the start.
	MountSources []mountSource
	// Home is a checksum of the furnishings.
	Home        string
	Egress      policy.Annotations
	Resources   policy.Resources
	Ports       []policy.PublishedPort
	IdleTimeout time.Duration
	// Changing is set until a change of those is known to be whole.
	Changing bool
	// Needs are what a run cannot do without: its agent, and the restrictions that are fixed.
	Needs []string
	// The rest are for the sessions that join.
	PolicyFile string
	Enforced   []string
	Flags      []flag
	Secrets    []string
	// LoginEnv holds the placeholders of the logins that the agent takes in variables.
	LoginEnv []string
	// Logins are for a keeper that has to be started again.
	Logins login.Config
	// Provider lists the hosts of the providers that are not default ones, and Sources is a checksum of the secrets' commands.
	Provider, Sources string
	ProviderOrigin    providers.Origin
}

// flag is a setting of the command line, expanded.
type flag struct {
	Key, Name, Value string
	ReadOnly         bool
}

func checksum[T any](value T) string {
	data, _ := json.Marshal(value) // all that is given here has a JSON form
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

// ofOneRun are the keys whose flags are not for other sessions.
var ofOneRun = []*policy.Key{policy.KeyTimeout, policy.KeyNotify, policy.KeySkipPermissions, policy.KeyEnvironment, policy.KeyClipboard}

func (w *Wish) state(image string, furnishings inside.Furnishings) state {
	s := state{
		Home: checksum(furnishings), Egress: policy.Annotations{}, Resources: w.Spec.Resources, Secrets: w.Secrets, Enforced: receipt.Enforced(slices.Concat(w.Plan.Settings.Where(func(s policy.Setting) bool { return !w.lacksValue(s) }), w.signIn.settings())),
		Ports: w.Plan.Ports, IdleTimeout: time.Duration(w.Plan.Settings.Last(policy.KeyIdleTimeout).Amount()),
	}
	s.Provider, s.Sources, s.ProviderOrigin = w.providerHosts(), w.sourcesChecksum(), w.Stack.Provider.Origin
	s.Logins = w.logins()
	fixed := maps.Clone(w.Spec.Annotations)
	for _, name := range policy.EgressAnnotations {
		s.Egress[name] = sorted(fixed[name])
		delete(fixed, name)
	}
	for name, value := range fixed {
		fixed[name] = sorted(value)
	}
	// Each session brings the values of secrets.
	plain := slices.DeleteFunc(slices.Clone(w.Spec.Env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(w.Secrets, name)
	})
	s.Fixed = map[string]string{
		"image": image, "policy": checksum(fixed), "mounts": checksum(w.Spec.Mounts), "devices": checksum(w.Spec.Devices),
		"variables": checksum(append(plain, w.Secrets...)), "start-up commands": checksum(w.startCommands()),
	}
	if w.Agent.Name != "" {
		s.Needs = append(s.Needs, w.Agent.Name)
	}
	for _, setting := range w.Plan.Settings {
		if setting.Key.Effect == policy.Restricts && setting.Key.Annotation != "" && setting.Key != policy.KeyEgressDeny {
			s.Needs = append(s.Needs, setting.String())
		}
	}
	if w.Stack.PolicyFile != "" {
		s.PolicyFile, _ = filepath.Abs(w.Stack.PolicyFile) // it has been read
	}
	flags := w.Stack.Layers[len(w.Stack.Layers)-1]
	for _, f := range append(slices.Clip(flags), w.Stack.Profile) {
		if f.Source.Layer == policy.FlagLayer && !slices.Contains(ofOneRun, f.Key) {
			s.Flags = append(s.Flags, flag{f.Key.Path, f.Name, f.Value, f.ReadOnly})
		}
	}
	return s
}

func sorted(list string) string {
	return strings.Trim(strings.Join(slices.Compact(slices.Sorted(strings.SplitSeq(list, ","))), ","), ",")
}

func readState(place project.Place) (s state) {
	if data, err := os.ReadFile(place.Path(stateFile)); err != nil || json.Unmarshal(data, &s) != nil {
		return state{}
	}
	return s
}

// differences names what cannot change in place.
func (s state) differences(wished state) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(wished.Fixed)), func(what string) bool {
		return s.Fixed[what] == wished.Fixed[what] && (what != "mounts" || len(s.replacedSources()) == 0)
	})
}

// lacks returns the first of a wish's needs that is not met.
func (s state) lacks(wished state) string {
	if s.Provider != wished.Provider {
		return "this run's provider, " + cmp.Or(wished.Provider, "which is the agent's default one")
	}
	for _, need := range wished.Needs {
		if !slices.Contains(s.Needs, need) {
			return need
		}
	}
	return ""
}

// keepDenies adds those that a sandbox has, and reports whether that is a change.
func (s state) keepDenies(has state) bool {
	name := policy.KeyEgressDeny.AnnotationName()
	own := s.Egress[name]
	s.Egress[name] = sorted(own + "," + has.Egress[name])
	return s.Egress[name] != own
}

func (s state) save(place project.Place) error { return project.WriteJSON(place.Path(stateFile), s) }

// changeTo makes the changes that take no new VM.
func (s *state) changeTo(ctx context.Context, running *box.Box, place project.Place, wished state) error {
	egress, resources := s.Changing || !maps.Equal(s.Egress, wished.Egress), s.Changing || s.Resources != wished.Resources
	if s.Changing = egress || resources; s.Changing {
		if err := s.save(place); err != nil {
			return err
		}
	}
	if egress {
		if err := running.Change(ctx, policy.Change{Replace: wished.Egress}); err != nil {
			return fmt.Errorf("change the sandbox's egress: %w", err)
		}
	}
	if resources {
		if err := running.Resize(ctx, wished.Resources); err != nil {
			return fmt.Errorf("resize the sandbox: %w", err)
		}
	}
	s.Changing, s.Egress, s.Resources, s.Ports, s.IdleTimeout = false, wished.Egress, wished.Resources, wished.Ports, wished.IdleTimeout
	return s.save(place)
}

// Inherit adds to a request the flags that a sandbox's sessions have given, if it has any. It also gives this process
// their secrets, where it lacks them. So a second terminal joins the first with no more than `agentvm shell`.
func (l *Launcher) Inherit(ctx context.Context, name string, r *layers.Request) error {
	place := l.Store.Place(name)
	if !place.HasSessions() {
		return nil
	}
	running, err := l.Find(ctx, name)
	if running == nil {
		return err
	}
	has := readState(place)
	sameProvider, err := inheritProvider(has, running, r)
	if err != nil {
		return err
	}
	for _, secret := range has.Secrets {
		if sameProvider && os.Getenv(secret) == "" {
			l.inherited, l.inheritedFrom = append(l.inherited, secret), has.Provider
			if err := os.Setenv(secret, box.Getenv(running.Env(), secret)); err != nil {
				return err
			}
		}
	}
	var flags policy.Settings
	for _, f := range has.Flags {
		if i := slices.IndexFunc(policy.Keys, func(k *policy.Key) bool { return k.Path == f.Key }); i >= 0 {
			source := policy.Source{Layer: policy.FlagLayer, Place: "another session's --" + policy.Keys[i].Flag}
			flags = append(flags, policy.Setting{Key: policy.Keys[i], Name: f.Name, Value: f.Value, ReadOnly: f.ReadOnly, Source: source})
		}
	}
	r.Flags, r.PolicyFile = append(flags, r.Flags...), cmp.Or(r.PolicyFile, has.PolicyFile)
	return nil
}
