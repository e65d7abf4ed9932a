package session

import (
	"slices"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/plan"
	"github.com/agentvm/agentvm/policy/signin"
)

// lacksValue reports whether a setting names the hosts of a secret that the run has no value for.
func (w *Wish) lacksValue(s policy.Setting) bool {
	hasFile := func(file policy.Setting) bool { return file.Key == policy.KeySecretFile && file.Name == s.Name }
	return s.Key == policy.KeySecret && signin.Named(s.Name) == nil && !slices.ContainsFunc(w.Plan.Settings, hasFile) &&
		!slices.ContainsFunc(w.Plan.Env, func(v plan.Variable) bool { return v.Name == s.Name })
}

// SecretNotes name each secret that a flag asks for, and that has no value.
func (w *Wish) SecretNotes() (notes []policy.Note) {
	for _, s := range w.Plan.Settings {
		note := s.Source.Notef("the secret %[1]s has no value; export it, or run `agentvm secret set %[1]s`", s.Name)
		if s.Source.Layer == policy.FlagLayer && w.lacksValue(s) && !w.Plan.Settings.Has(policy.KeyEnvDeny, s.Name) && !slices.Contains(notes, note) {
			notes = append(notes, note)
		}
	}
	return notes
}
