package providers

import (
	"maps"
	"slices"
)

// Origin is the part of a terminal's environment that a [Setup] came from. It holds no key.
type Origin struct {
	// Routing holds the variables that chose the provider, with "" for those that were not set.
	Routing map[string]string
	// Companions holds those that were only passed on, such as a model's name.
	Companions map[string]string
	// Keys are the names of the variables that were looked at for a key.
	Keys []string
	// Args are the agent's arguments that chose the provider.
	Args []string
}

// Missing returns the variables that another terminal lacks to have the same setup. keyOf returns a key's value in the first.
// A key and its base URL belong together, so it is not ok for a terminal that has another of either to take anything.
func (o Origin) Missing(getenv, keyOf func(name string) string) (missing map[string]string, ok bool) {
	differs := func(name, value string) bool { return getenv(name) != "" && getenv(name) != value }
	lacksRouting := false
	for name, value := range o.Routing {
		if differs(name, value) {
			return nil, false
		}
		lacksRouting = lacksRouting || getenv(name) != value
	}
	if lacksRouting && slices.ContainsFunc(o.Keys, func(name string) bool { return differs(name, keyOf(name)) }) {
		return nil, false
	}
	missing = map[string]string{}
	maps.Copy(missing, o.Companions)
	maps.Copy(missing, o.Routing)
	maps.DeleteFunc(missing, func(name, value string) bool { return value == "" || getenv(name) != "" })
	return missing, true
}
