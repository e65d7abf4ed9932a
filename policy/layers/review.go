package layers

import (
	"slices"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/approval"
)

// review sorts the settings of a project's files into those that widen and those that narrow.
type review struct {
	stack *Stack
	// ownRestricts is set if leaving the profile that the user's layers choose would lose something.
	ownRestricts bool
	found        map[string]approval.Subject
}

func newReview(s *Stack, ownProfile []layer) *review {
	return &review{stack: s, ownRestricts: restricts(ownProfile), found: map[string]approval.Subject{}}
}

// restricts reports whether a profile has restrictions above the floor's.
func restricts(profile []layer) bool {
	return slices.ContainsFunc(profile[1:], func(l layer) bool {
		return slices.ContainsFunc(l.settings, func(s policy.Setting) bool {
			return guards(s) && (s.Effect() != policy.Limits || s.Source.Layer != policy.BundledLayer)
		})
	})
}

// guards reports whether removing a setting can widen a sandbox.
func guards(s policy.Setting) bool {
	return s.Effect() == policy.Restricts || s.Effect() == policy.Limits || s.Key == policy.KeySecret || s.Key == policy.KeyExecute
}

func numbers(ss policy.Settings) policy.Settings {
	return ss.Where(func(s policy.Setting) bool { return s.Effect() == policy.Limits })
}

// widens reports whether a project's setting gives the sandbox anything. below holds
// the numbers of the lower layers, and variables are the host's that it reads.
func (r *review) widens(s policy.Setting, below policy.Settings, variables []string) bool {
	switch {
	case slices.ContainsFunc(variables, func(name string) bool { return name != "PWD" && name != "HOME" }):
		return true
	case s.Key == policy.KeyProfile && s.Value == policy.Floor:
		return r.ownRestricts
	case s.Effect() == policy.Limits:
		limit := below.Last(s.Key)
		return r.stack.Review || limit.Key != nil && (limit.Amount() == 0 || s.Amount() == 0 || s.Amount() > limit.Amount())
	}
	return s.Effect() == policy.Grants
}

// keepNarrowing removes from the project's layers all that widens, before any is expanded.
func (r *review) keepNarrowing(profile, layers []layer) {
	below := slices.Clone(r.stack.Defaults)
	for _, l := range slices.Concat(profile, layers) {
		if l.subject == "" {
			below = append(below, numbers(l.settings)...)
		}
	}
	for i, l := range layers {
		if l.subject == "" {
			continue
		}
		var dropped policy.Settings
		layers[i].settings = l.settings.Where(func(s policy.Setting) bool {
			widens := r.widens(s, below, s.WouldRead())
			if widens {
				dropped = append(dropped, s)
			}
			return !widens
		})
		if len(dropped) > 0 {
			r.stack.note(dropped[0].Source.Notef("in the untrusted tier a checkout's files only narrow, so this one's grants are ignored (%d, from %s on)", len(dropped), dropped[0].Path()))
		}
	}
}

// add notes the expanded settings of one of a subject's files.
func (r *review) add(path string, settings, below policy.Settings) {
	subject := r.found[path]
	for _, s := range policy.Merge(settings) {
		if r.widens(s, below, s.Variables()) {
			subject.Grants = append(subject.Grants, approval.Grant(s))
		}
		if guards(s) || s.Key == policy.KeyProfile && r.profileRestricts(s) {
			subject.Restrictions = append(subject.Restrictions, approval.Restriction(s))
		}
		if s.Key == policy.KeyProfile {
			subject.Restrictions = append(subject.Restrictions, approval.OwnProfile())
		}
	}
	r.found[path] = subject
}

func (r *review) profileRestricts(choice policy.Setting) bool {
	profile, err := r.stack.readProfile(choice)
	return err != nil || restricts(profile)
}

// subjects returns one for each path, since a file that has gone is a change too.
func (r *review) subjects(paths []string) []approval.Subject {
	subjects := make([]approval.Subject, len(paths))
	for i, path := range paths {
		subjects[i] = r.found[path]
		subjects[i].Path = path
	}
	return subjects
}

// Unapproved returns a test for the settings that wait for approval.
func (s *Stack) Unapproved() func(policy.Setting) bool {
	waiting := map[string]bool{}
	for _, change := range s.Changes {
		for _, item := range change.Gained {
			waiting[item.ID] = true
		}
	}
	return func(setting policy.Setting) bool {
		return setting.Source.Layer == policy.ProjectLayer && waiting[approval.Grant(setting).ID]
	}
}
