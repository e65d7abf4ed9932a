package providers

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// value is one of the user's settings.
type value struct {
	name, text string
	// source is where it was set. For the host's environment it has no place.
	source policy.Source
}

// errorf returns an error that names the setting. It does not quote the value, which may hold a password.
func (v value) errorf(format string, args ...any) error {
	return fmt.Errorf("%s, in %s: %w", v.name, cmp.Or(v.source.String(), "your environment"), fmt.Errorf(format, args...))
}

// isOn reads a switch as Claude Code does.
func (v value) isOn() bool {
	return slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(v.text))
}

// setting returns one that `agentvm explain` shows as coming from v.
func (v value) setting(key *policy.Key, name, text string) policy.Setting {
	source := policy.Source{Layer: policy.ProviderLayer, Place: cmp.Or(v.source.Place, v.name), Line: v.source.Line}
	return policy.Setting{Key: key, Name: name, Value: text, Source: source}
}

// variables finds a variable in the policy's env, then in the agent's settings and the host's environment.
type variables struct {
	// all holds the policy's, and own those that are not from a project's files.
	all, own map[string]value
	host     map[string]string
	// overrides and fallbacks are from the agent's settings, and come before and after the host's.
	overrides, fallbacks map[string]value
	// denied holds those that the user has removed. A project's env_deny is not among them, as it needs no approval.
	denied map[string]bool
	// exposed holds the settings files that a sandbox can have written, and problem is the first use of one.
	exposed map[string]bool
	problem error

	// routing, companions and keyNames become the [Origin].
	routing, companions map[string]string
	keyNames            []string
}

func newVariables(in Input) variables {
	v := variables{
		all: map[string]value{}, own: map[string]value{}, host: map[string]string{}, overrides: map[string]value{}, fallbacks: map[string]value{},
		denied: map[string]bool{}, exposed: map[string]bool{}, routing: map[string]string{}, companions: map[string]string{},
	}
	for _, entry := range in.Environ {
		name, text, _ := strings.Cut(entry, "=")
		v.host[name] = text
	}
	for _, s := range in.Policy.Of(policy.KeyEnv, policy.KeyEnvDeny) {
		isOwn := s.Source.Layer != policy.ProjectLayer
		if s.Key == policy.KeyEnvDeny {
			v.denied[s.Value] = v.denied[s.Value] || isOwn
			continue
		}
		if v.all[s.Name] = (value{s.Name, s.Value, s.Source}); isOwn {
			v.own[s.Name] = v.all[s.Name]
		}
	}
	return v
}

func (v *variables) find(name string, inPolicy map[string]value) value {
	found, ok := inPolicy[name]
	if !ok {
		found, ok = v.overrides[name]
	}
	if !ok && v.host[name] == "" {
		found, ok = v.fallbacks[name]
	}
	if !ok {
		found = value{name: name, text: v.host[name]}
	}
	if v.denied[name] {
		return value{name: name}
	}
	v.use(found)
	found.text = strings.TrimSpace(found.text)
	return found
}

// use fails the run if a setting is from a file that a sandbox can have written.
func (v *variables) use(setting value) {
	if v.exposed[setting.source.Place] && v.problem == nil {
		v.problem = setting.errorf("a sandbox can have written that file, so it cannot choose a provider; move the file out of the project, or the setting into your environment")
	}
}

// peek returns a variable, and does not record that for other terminals.
func (v *variables) peek(name string) value { return v.find(name, v.all) }

// get returns the first of some variables that is set. They count as choosing the provider.
func (v *variables) get(names ...string) (found value) {
	for _, name := range names {
		v.routing[name] = v.host[name]
		if found = v.peek(name); found.text != "" {
			return found
		}
	}
	return value{name: names[0]}
}

// getOwn is get for a variable that a project's files cannot set, even with approval.
func (v *variables) getOwn(name string) value {
	v.routing[name] = v.host[name]
	return v.find(name, v.own)
}

// starting returns the names that start with a prefix, in order.
func (v *variables) starting(prefix string) []string {
	names := slices.Concat(slices.Collect(maps.Keys(v.host)), slices.Collect(maps.Keys(v.all)),
		slices.Collect(maps.Keys(v.overrides)), slices.Collect(maps.Keys(v.fallbacks)))
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) })
	slices.Sort(names)
	return slices.Compact(names)
}

// pass gives the guest those of some variables that are set.
func (r *resolver) pass(values ...value) {
	for _, v := range values {
		if v.text != "" {
			r.set(v, v.name, v.text)
		}
	}
}

// set gives the guest a variable, because of a setting.
func (r *resolver) set(because value, name, text string) {
	r.setup.Settings = append(r.setup.Settings, because.setting(policy.KeyEnv, name, text))
}

// passCompanions gives the guest variables that hold no secret and choose no host. A * ends a prefix.
func (r *resolver) passCompanions(patterns ...string) {
	for _, pattern := range patterns {
		names := []string{pattern}
		if prefix, ok := strings.CutSuffix(pattern, "*"); ok {
			names = r.starting(prefix)
		}
		for _, name := range names {
			if _, inPolicy := r.all[name]; !inPolicy && !r.exposed[cmp.Or(r.overrides[name], r.fallbacks[name]).source.Place] {
				r.companions[name] = r.host[name]
				r.pass(r.peek(name))
			}
		}
	}
}

// refuse fails if any of some variables is set.
func (r *resolver) refuse(why string, names ...string) error {
	for _, name := range names {
		if v := r.peek(name); v.text != "" {
			return v.errorf("%s; unset it, or leave it out with --env-deny %s", why, name)
		}
	}
	return nil
}

const noClientCertificates = "a sandbox's gateway cannot present a client certificate"
