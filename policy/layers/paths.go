package layers

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// MountKeys are the keys whose values are mounted.
var MountKeys = []*policy.Key{policy.KeyRead, policy.KeyExecute, policy.KeyWrite, policy.KeyMount}

// Writable reports whether a setting mounts its path for writing.
func Writable(s policy.Setting) bool {
	return s.Key == policy.KeyWrite || s.Key == policy.KeyMount && !s.ReadOnly
}

// resolvePaths follows each granted path's links once. What is approved, and what is
// then mounted, is where they led at this moment.
func (s *Stack) resolvePaths(settings policy.Settings) (problems error) {
	for i, setting := range settings {
		if setting.Key.Type.IsHostPath() && setting.Effect() == policy.Grants && filepath.IsAbs(setting.Value) {
			settings[i].Resolved = Resolve(setting.Value)
		}
		if slices.Contains(MountKeys, setting.Key) {
			problems = errors.Join(problems, s.checkGrant(settings[i]))
		}
	}
	return problems
}

// checkGrant refuses a mount that is more than anyone meant.
func (s *Stack) checkGrant(grant policy.Setting) error {
	refuse := func(format string, args ...any) error {
		return grant.Source.Errorf("%s: "+format, append([]any{grant}, args...)...)
	}
	if grant.Resolved == "/" {
		return refuse("the root directory cannot be granted")
	}
	if HoldsHome(grant.Resolved) {
		if s.namesHome(grant) {
			if Writable(grant) {
				s.note(grant.Source.Notef("%s lets the sandbox change your own settings and approvals", grant))
			}
			return nil
		}
		return refuse(`that is your whole home directory; work in a project's directory, or write "~" if you mean it`)
	}
	for _, own := range []string{s.Dirs.Config, s.Dirs.State} {
		own = Resolve(own)
		if Writable(grant) && (policy.Within(grant.Resolved, own) || policy.Within(Resolve(string(s.Dirs.Approvals())), grant.Resolved)) {
			return refuse("that holds %s, where the sandbox could grant itself anything", own)
		}
	}
	return nil
}

// namesHome reports whether a grant of the home directory would be that from any working directory.
func (s *Stack) namesHome(grant policy.Setting) bool {
	if strings.HasPrefix(grant.Written, "~") || strings.HasPrefix(grant.Written, "${HOME}") {
		return true
	}
	// A shell may have put $PWD there.
	fromShell := grant.Source.Layer == policy.FlagLayer || grant.Source.Layer == policy.VariableLayer
	return (grant.Written == "" || filepath.IsAbs(grant.Written)) && len(grant.Variables()) == 0 && (!fromShell || grant.Resolved != s.Checkout.Dir)
}
