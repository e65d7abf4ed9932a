package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy/configfile"
)

// Layer is the kind of place that a setting comes from.
type Layer string

// The layers, lowest first.
const (
	// RunLayer holds the defaults of `agentvm run`.
	RunLayer        Layer = "default"
	BundledLayer    Layer = "bundled profile"
	ProfileLayer    Layer = "profile"
	UserLayer       Layer = "user"
	RepositoryLayer Layer = "repository"
	ProjectLayer    Layer = "project"
	VariableLayer   Layer = "variable"
	PolicyLayer     Layer = "policy file"
	FlagLayer       Layer = "flag"
	// ProviderLayer holds what follows from the settings that choose a model provider.
	ProviderLayer Layer = "provider"
	// AnnotationLayer is all that a node sees above the profile.
	AnnotationLayer Layer = "annotation"
	CeilingLayer    Layer = "ceiling"
)

// Source is where a setting was made.
type Source struct {
	Layer Layer `json:"layer,omitempty"`
	// Place is a file's path, or the name of a bundled profile, variable, flag or annotation.
	Place string `json:"place,omitempty"`
	Line  int    `json:"line,omitempty"`
}

func (s Source) String() string {
	if s.Line == 0 {
		return s.Place
	}
	return fmt.Sprintf("%s:%d", s.Place, s.Line)
}

// Errorf returns an error that starts with the source.
func (s Source) Errorf(format string, args ...any) error {
	return &configfile.Error{File: s.Place, Line: s.Line, Err: fmt.Errorf(format, args...)}
}

// Note is something that a user should know, and that stops nothing.
type Note struct {
	Source
	Message string `json:"message"`
}

// Notef returns a note about the source.
func (s Source) Notef(format string, args ...any) Note { return Note{s, fmt.Sprintf(format, args...)} }

func (n Note) String() string { return strings.TrimPrefix(n.Source.String()+": "+n.Message, ": ") }

// Setting is one value of one key.
type Setting struct {
	Key *Key
	// Name is what the * in the key's path stands for.
	Name string
	// Value is in its one canonical spelling once it has been through [Setting.Expand].
	Value string
	// ReadOnly is for [KeyMount].
	ReadOnly bool
	// Written is what the value was expanded from: a relative path, variables or a group.
	Written string
	// Resolved is where a host path led when it was looked at, links followed.
	Resolved string
	Source   Source

	// group is the innermost bundled group that the value was expanded from.
	group string
}

// Path returns the key as a file has it.
func (s Setting) Path() string { return strings.Replace(s.Key.Path, "*", s.Name, 1) }

// String leaves out the value of a variable, which may be a secret.
func (s Setting) String() string {
	switch {
	case s.Key == KeyEnv:
		return s.Path()
	case s.ReadOnly:
		return fmt.Sprintf("%s %q (read-only)", s.Path(), s.Value)
	}
	return fmt.Sprintf("%s %q", s.Path(), s.Value)
}

// Amount returns the number that a setting of a [Limits] key holds, and otherwise 0.
func (s Setting) Amount() int64 {
	if s.Key == nil || s.Key.Type.amount == nil {
		return 0
	}
	return s.Key.Type.amount(s.Value)
}

// Effect returns [Grants], [Restricts], [Limits] or [Neutral].
func (s Setting) Effect() Effect {
	switch {
	case s.Key == KeyNetwork && s.Value == noNetwork, s.Key.Effect == Grants && s.Key.Type == switchType && s.Value != on:
		return Restricts
	case s.Key == KeyInspect && s.Value != on:
		return Neutral
	case s.Key == KeyHideCredentials && s.Value != on:
		return Grants
	}
	return s.Key.Effect
}

// GrantsEgress reports whether s is what network "none" drops.
func (s Setting) GrantsEgress() bool {
	return s.Key == KeyEgressAllow || s.Key == KeyHTTPGrant || s.Key == KeyNetwork && s.Value != noNetwork || s.Key == KeyLearn && s.Value == on
}

// Settings are a layer, or the merger of several.
type Settings []Setting

// Where returns those that match.
func (ss Settings) Where(match func(Setting) bool) Settings {
	var found Settings
	for _, s := range ss {
		if match(s) {
			found = append(found, s)
		}
	}
	return found
}

// Of returns those of some keys.
func (ss Settings) Of(keys ...*Key) Settings {
	return ss.Where(func(s Setting) bool { return slices.Contains(keys, s.Key) })
}

// Last returns the last of a key, or the zero Setting.
func (ss Settings) Last(key *Key) Setting {
	for _, s := range slices.Backward(ss) {
		if s.Key == key {
			return s
		}
	}
	return Setting{}
}

// Values returns those of a key.
func (ss Settings) Values(key *Key) []string {
	return parsed(ss, key, func(value string) (string, error) { return value, nil })
}

// Has reports whether a key has the value.
func (ss Settings) Has(key *Key, value string) bool {
	return slices.ContainsFunc(ss, func(s Setting) bool { return s.Key == key && s.Value == value })
}

// DropsEgress reports whether the layer has network "none".
func (ss Settings) DropsEgress() bool { return ss.Has(KeyNetwork, noNetwork) }

// Bounds on one layer. The first is for its mounts, devices, sockets and published ports together.
const (
	maxHostThings = 1000
	maxVariables  = 4096
)

// CheckLayer fails if one layer contradicts itself, or asks too much of the host.
func (ss Settings) CheckLayer() error {
	if things := ss.Of(KeyRead, KeyWrite, KeyExecute, KeyMount, KeyDevices, KeySockets, KeyPorts); len(things) > maxHostThings {
		return things[maxHostThings].Source.Errorf("more than %d mounts, devices, sockets and ports", maxHostThings)
	}
	if variables := ss.Of(KeyEnv); len(variables) > maxVariables {
		return variables[maxVariables].Source.Errorf("more than %d variables", maxVariables)
	}
	if classes := ss.Of(KeyNetwork).Where(Setting.GrantsEgress); ss.DropsEgress() && len(classes) > 0 {
		return classes[0].Source.Errorf("%s: none cannot be combined with %s", KeyNetwork.Path, classes[0].Value)
	}
	return nil
}

// Merge lays each layer over those before it. Lists add up and the last scalar
// wins, but no layer turns inspection off. Network "none" drops the egress grants
// of the layers before its own.
func Merge(layers ...Settings) Settings {
	var all Settings
	for _, layer := range layers {
		if layer.DropsEgress() {
			all = slices.DeleteFunc(all, func(s Setting) bool { return s.GrantsEgress() || s.Key == KeyNetwork })
		}
		all = append(all, layer...)
	}
	type identity struct {
		key         *Key
		name, value string
	}
	var merged Settings
	places := map[identity]int{}
	for _, s := range all {
		id := identity{key: s.Key, name: s.Name}
		if s.Key.List {
			id.value = s.Value
		}
		if i, ok := places[id]; !ok {
			places[id], merged = len(merged), append(merged, s)
		} else if !s.Key.List && (s.Key != KeyInspect || s.Value == on) {
			merged[i] = s
		}
	}
	return merged
}
