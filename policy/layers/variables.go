package layers

import (
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/configfile"
)

// TrustVariable lowers the tier, as --trust does.
const TrustVariable = policy.VariablePrefix + "TRUST"

// otherVariables have agentvm's prefix, and set no key: the marker, the build's
// cache, and those of shell completion.
var otherVariables = []string{
	TrustVariable, policy.MarkerVariable, "AGENTVM_CACHE", "AGENTVM_ACTIVE_HELP", "AGENTVM_COMPLETION_DESCRIPTIONS",
}

// readVariables returns the layer of the AGENTVM_* variables.
func (s *Stack) readVariables() (l layer, problems error) {
	l = layer{dir: s.Checkout.Spelt, literal: true}
	for _, entry := range slices.Sorted(slices.Values(os.Environ())) {
		name, value, _ := strings.Cut(entry, "=")
		if !strings.HasPrefix(strings.ToUpper(name), policy.VariablePrefix) || strings.TrimSpace(value) == "" || slices.Contains(otherVariables, name) {
			continue
		}
		source := policy.Source{Layer: policy.VariableLayer, Place: name}
		i := slices.IndexFunc(policy.Keys, func(k *policy.Key) bool { return k.Variable() == name })
		if i < 0 {
			problems = errors.Join(problems, s.unknownVariable(source))
			continue
		}
		key, items := policy.Keys[i], []string{value}
		if key.List {
			items = strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
		}
		for _, item := range items {
			ss, err := policy.Setting{Key: key, Source: source}.With(item)
			if err != nil {
				problems = errors.Join(problems, source.Errorf("%w", err))
			}
			l.settings = append(l.settings, ss...)
		}
	}
	return l, problems
}

// unknownVariable fails for what was surely meant as a setting. Any other may be
// a script's own.
func (s *Stack) unknownVariable(source policy.Source) error {
	word := strings.ToLower(source.Place[len(policy.VariablePrefix):])
	if where, ok := policy.Elsewhere[word]; ok && word != "trust" {
		return source.Errorf("this %s", where)
	}
	known, meant := []string{"trust"}, false
	for _, key := range policy.Keys {
		if key.Variable() == "" {
			continue
		}
		own := strings.ToLower(key.Variable()[len(policy.VariablePrefix):])
		if word == strings.ReplaceAll(key.Flag, "-", "_") || strings.HasSuffix(own, "_"+word) && key != policy.KeyEnvDeny {
			return source.Errorf("unknown variable; did you mean %q?", key.Variable())
		}
		table, _, inTable := strings.Cut(key.Path, ".")
		known, meant = append(known, own), meant || inTable && strings.HasPrefix(word, table+"_")
	}
	if closest := configfile.Closest(word, known); closest != "" {
		return source.Errorf("unknown variable; did you mean %q?", policy.VariablePrefix+strings.ToUpper(closest))
	}
	if meant {
		return source.Errorf("unknown variable")
	}
	s.note(source.Notef("ignored, because it sets nothing"))
	return nil
}

// FlagForm returns what a key's flag takes.
func FlagForm(key *policy.Key) string {
	switch {
	case key == policy.KeyMount:
		return "CONTAINER_PATH=HOST_PATH[:ro]"
	case key == policy.KeySecret:
		return "NAME=HOSTS"
	case key == policy.KeySecretHeader:
		return "NAME=HEADER"
	case key == policy.KeySecretFile:
		return "NAME=CONTAINER_PATH"
	case key == policy.KeySecretCommand:
		return "NAME=COMMAND"
	case key == policy.KeySecretRepositories:
		return "NAME=HOST/PATH"
	case key == policy.KeyHome:
		return "PATH_IN_HOME=HOST_PATH"
	case key == policy.KeyEnv:
		return "NAME[=VALUE]"
	case key.Type.IsSwitch():
		return "bool"
	case key.Type.IsHostPath():
		return "PATH"
	}
	return "VALUE"
}

// FromFlag returns the settings of one use of a key's flag. A variable without a value is the host's.
func FromFlag(key *policy.Key, argument string) (policy.Settings, error) {
	s := policy.Setting{Key: key, Source: policy.Source{Layer: policy.FlagLayer, Place: "--" + key.Flag}}
	if key.Name == nil {
		return s.With(argument)
	}
	name, value, ok := strings.Cut(argument, "=")
	if !ok && key == policy.KeyEnv {
		if value, ok = os.LookupEnv(name); !ok {
			return nil, errors.New("the variable is not set")
		}
	}
	if s.Name = name; !ok {
		return nil, errors.New("expected " + FlagForm(key))
	}
	if key == policy.KeyMount {
		value, s.ReadOnly = strings.CutSuffix(value, ":ro")
	}
	return s.With(value)
}
