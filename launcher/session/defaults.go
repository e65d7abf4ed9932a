package session

import (
	"errors"
	"fmt"
	"slices"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
)

// Defaults returns what a run has unless a layer says otherwise.
func Defaults() (ss policy.Settings) {
	for _, s := range []policy.Setting{
		{Key: policy.KeyKeepOwner, Value: "true"},
		{Key: policy.KeyHideCredentials, Value: "true"},
		{Key: policy.KeyUndo, Value: "4G"},
		{Key: policy.KeyQuota, Value: "16G"},
		{Key: policy.KeyCPUs, Value: "4"},
		{Key: policy.KeyMemory, Value: "4G"},
		{Key: policy.KeyIdleTimeout, Value: "30m"},
		{Key: policy.KeyCopySettings, Value: "true"},
		{Key: policy.KeySkipPermissions, Value: "true"},
	} {
		s.Source = policy.Source{Layer: policy.RunLayer, Place: "agentvm run"}
		ss = append(ss, s)
	}
	return ss
}

// ownLayers are those that no sandbox can have written. A tool such as direnv sets variables from a project's files.
var ownLayers = []policy.Layer{policy.UserLayer, policy.RepositoryLayer, policy.FlagLayer}

// ChooseEnvironment starts at the tier's, which the user's own config and flags replace. All else can only make it stricter.
func ChooseEnvironment(stack *layers.Stack) (policy.Environment, error) {
	chosen, strictest := policy.InSandbox, policy.OnHost
	if ofTier, ok := stack.Node.Environments[stack.Tier]; ok {
		chosen = ofTier
	}
	// What the user wants for their own work is not for a lower tier's.
	floor := chosen
	for _, s := range slices.Concat(stack.Layers...).Of(policy.KeyEnvironment) {
		switch e := policy.Environment(s.Value); {
		case s.Source.Layer == policy.FlagLayer:
			chosen, strictest = e, policy.OnHost
		case slices.Contains(ownLayers, s.Source.Layer) && stack.Tier == policy.Owner:
			chosen = e
		case slices.Contains(ownLayers, s.Source.Layer):
			chosen = floor.Stricter(e)
		case !e.Isolates():
			return "", s.Source.Errorf("the environment %s is not isolated, so only your own config, the node's or --environment can choose it", e)
		default:
			strictest = strictest.Stricter(e)
		}
	}
	if chosen = chosen.Stricter(strictest); stack.Tier == policy.Untrusted && !chosen.Isolates() {
		return "", fmt.Errorf("an untrusted run is refused in the environment %s, which is not isolated", chosen)
	}
	return chosen, nil
}

// Solitary returns flags with the profile of that name laid over all else.
func Solitary(flags policy.Settings) (policy.Settings, error) {
	if slices.ContainsFunc(flags, policy.Setting.GrantsEgress) {
		return nil, errors.New("the solitary environment reaches only the model's provider, and a flag allows more")
	}
	profile, err := policy.Profiles{}.Load(string(policy.InSolitary))
	ss := append(slices.Clip(profile.Settings), policy.Setting{Key: policy.KeyNetwork, Value: "none"})
	for i := range ss {
		ss[i].Source = policy.Source{Layer: policy.ProfileLayer, Place: "the solitary environment"}
	}
	// The hosts of other secrets would count as supplied.
	return append(flags.Where(func(s policy.Setting) bool { return !slices.Contains(policy.SecretKeys, s.Key) }), ss...), err
}
