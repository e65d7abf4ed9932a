package layers

import (
	"maps"
	"slices"

	"github.com/agentvm/agentvm/policy"
)

func hasAgentProfile(layers []layer) bool {
	return slices.ContainsFunc(layers, func(l layer) bool { return l.profile.Agent })
}

// narrowGroups opens the hosts of bundled groups only for the requests that they are meant for, and limits forges'
// tokens to the origin. It follows the review of the project's files, so an approval holds under every profile.
func (s *Stack) narrowGroups() {
	all := policy.Merge(s.Layers...)
	narrowing := policy.Narrowing{OriginSSH: s.pin.sshServer(), SSHAgent: all.Has(policy.KeySockets, "ssh-agent")}
	if origin, ok := s.pin.repository(); ok {
		narrowing.Origin = origin.FetchGrants()
	}
	s.narrowedFrom = map[policy.Setting]policy.Setting{}
	for i, layer := range s.Layers {
		var narrowed policy.Settings
		for _, wide := range layer {
			for _, setting := range narrowing.Narrow(wide) {
				narrowed, s.narrowedFrom[setting] = append(narrowed, setting), wide
			}
		}
		s.Layers[i] = narrowed
	}
	var limits, grants policy.Settings
	for _, name := range s.forgeTokens(all) {
		limit, granted := s.tokenAccess(name, all)
		limits, grants = append(limits, limit...), append(grants, granted...)
	}
	// The grants go with the lowest layer that has any, so that a later network "none" drops them too.
	if i := slices.IndexFunc(s.Layers, func(l policy.Settings) bool { return len(l.Of(policy.KeyHTTPGrant)) > 0 }); i >= 0 {
		s.Layers[i] = append(s.Layers[i], grants...)
	}
	s.Layers[0] = append(s.Layers[0], limits...)
}

// forgeTokens returns the names of the secrets that are a forge's token, or have repositories.
func (s *Stack) forgeTokens(all policy.Settings) []string {
	names := map[string]bool{}
	for _, setting := range all.Of(append([]*policy.Key{policy.KeyEnv, policy.KeySecretCommand}, policy.SecretKeys...)...) {
		isSecret := setting.Key != policy.KeyEnv || policy.IsKnownSecret(setting.Name)
		if isSecret && policy.IsForgeToken(setting.Name) || setting.Key == policy.KeySecretRepositories {
			names[setting.Name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// tokenAccess returns the settings that limit a token to the origin and the user's list, and the grants for its requests.
func (s *Stack) tokenAccess(name string, all policy.Settings) (limits, grants policy.Settings) {
	own := all.Where(func(setting policy.Setting) bool { return setting.Name == name })
	derive := func(key *policy.Key, name, value string) policy.Setting {
		return policy.Setting{Key: key, Name: name, Value: value, Source: policy.Source{Layer: policy.RunLayer, Place: "for the token " + own[0].Name}}
	}
	limit := policy.NoRepository
	if origin, ok := s.pin.repository(); ok {
		limit = origin.String()
	}
	limits = policy.Settings{derive(policy.KeySecretRepositories, name, limit)}
	if !s.Supplied(name) || all.Has(policy.KeyEnvDeny, name) {
		return limits, nil
	}
	repositories, _ := policy.ParseRepositories(append(own.Values(policy.KeySecretRepositories), limit))
	named := own.Values(policy.KeySecret)
	for _, r := range repositories {
		if !policy.SecretReaches(name, named, r.Host()) {
			continue
		}
		for _, grant := range r.TokenGrants(name) {
			grants = append(grants, derive(policy.KeyHTTPGrant, "", grant))
		}
		// A token that names no host has these already.
		for _, host := range r.TokenHosts() {
			if len(named) > 0 {
				limits = append(limits, derive(policy.KeySecret, name, host))
			}
		}
	}
	return limits, grants
}
