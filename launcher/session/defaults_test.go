package session

import (
	"testing"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
)

func TestChooseEnvironment(t *testing.T) {
	type asked map[policy.Layer]string
	for _, c := range []struct {
		tier  policy.Tier
		node  policy.Environment
		asked asked
		// want is empty for a refusal.
		want policy.Environment
	}{
		{policy.Owner, "", nil, "sandbox"},
		{policy.Owner, "runc", nil, "runc"},
		{policy.Owner, "", asked{policy.UserLayer: "host"}, "host"},
		{policy.Owner, "", asked{policy.ProfileLayer: "host"}, ""},
		{policy.Owner, "", asked{policy.ProjectLayer: "runc"}, ""},
		{policy.Owner, "", asked{policy.UserLayer: "host", policy.ProjectLayer: "solitary"}, "solitary"},
		{policy.Owner, "", asked{policy.UserLayer: "solitary", policy.ProjectLayer: "sandbox"}, "solitary"},
		{policy.Owner, "", asked{policy.ProjectLayer: "solitary", policy.FlagLayer: "host"}, "host"},
		{policy.Collaborator, "", asked{policy.UserLayer: "host"}, "sandbox"},
		{policy.Untrusted, "", asked{policy.FlagLayer: "worktree"}, ""},
		{policy.Untrusted, "runc", nil, ""},
	} {
		stack := &layers.Stack{}
		if stack.Tier = c.tier; c.node != "" {
			stack.Node.Environments = map[policy.Tier]policy.Environment{c.tier: c.node}
		}
		for _, layer := range []policy.Layer{policy.ProfileLayer, policy.UserLayer, policy.ProjectLayer, policy.FlagLayer} {
			if value, ok := c.asked[layer]; ok {
				stack.Layers = append(stack.Layers, policy.Settings{{Key: policy.KeyEnvironment, Value: value, Source: policy.Source{Layer: layer}}})
			}
		}
		if got, err := ChooseEnvironment(stack); got != c.want || (err == nil) != (c.want != "") {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}
