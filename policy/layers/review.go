package layers

import (
	"cmp"
	"slices"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/approval"
)

// guards reports whether removing a setting can widen a sandbox.
func guards(s policy.Setting) bool {
	return s.Effect() == policy.Restricts || s.Effect() == policy.Limits ||
		slices.Contains([]*policy.Key{policy.KeySecret, policy.KeySecretFile, policy.KeySecretRepositories, policy.KeyHTTPAllow, policy.KeyExecute}, s.Key)
}

// profileGuards returns those of a profile's layer that a project's choice of another
// profile must not take away. The floor has them anyway, and a bundled profile's
// numbers are room, not limits.
func profileGuards(l layer) policy.Settings {
	return l.settings.Where(func(s policy.Setting) bool {
		room := s.Source.Layer == policy.BundledLayer && (s.Source.Place == policy.Floor || s.Effect() == policy.Limits)
		return guards(s) && s.Key != policy.KeyNetwork && !room
	})
}

// below holds the scalars and mounts of the layers so far, by their paths in a file.
type below map[string]policy.Setting

func (b below) add(ss policy.Settings) {
	for _, s := range ss {
		if s.Key == policy.KeyRead || s.Key == policy.KeyWrite {
			s = policy.Setting{Key: policy.KeyMount, Name: s.Value}
		}
		if !s.Key.List {
			b[s.Path()] = s
		}
	}
}

// widens reports whether a setting gives the sandbox anything. variables are the host's that it reads.
func (s *Stack) widens(setting policy.Setting, lower below, variables []string) bool {
	switch {
	case slices.ContainsFunc(variables, func(name string) bool { return name != "PWD" && name != "HOME" }):
		return true
	case setting.Key == policy.KeyProfile:
		return setting.Value != policy.Floor
	case setting.Effect() == policy.Limits:
		// A number that is still to be expanded is 0.
		limit, limited := lower[setting.Path()]
		return s.Review || limited && (setting.Amount() == 0 || setting.Amount() > limit.Amount())
	}
	return setting.Effect() == policy.Grants
}

// keepNarrowing removes all that widens from the layers that may only narrow, before any is expanded.
func (s *Stack) keepNarrowing(profile, layers []layer) {
	own := below{}
	own.add(slices.Concat(s.Defaults, s.Run))
	for _, l := range slices.Concat(profile, layers) {
		if l.isOwn() {
			own.add(l.settings)
		}
	}
	for i, l := range layers {
		if !l.narrowOnly {
			continue
		}
		widens := func(setting policy.Setting) bool {
			if l.subject == "" {
				return s.widens(setting, own, nil) // the user wrote it
			}
			return s.widens(setting, own, setting.WouldRead())
		}
		if dropped := l.settings.Where(widens); len(dropped) > 0 && l.subject != "" {
			s.note(dropped[0].Source.Notef("in the untrusted tier a checkout's files only narrow, so this one's grants are ignored (%d, from %s on)",
				len(dropped), dropped[0].Path()))
		}
		layers[i].settings = slices.DeleteFunc(l.settings, widens)
	}
}

// review sorts the expanded settings of one of a subject's files into those that
// widen and those that must not go unseen.
func (s *Stack) review(path string, settings policy.Settings, lower below) {
	subject := s.reviewed[path]
	for _, setting := range distinct(settings) {
		if s.widens(setting, lower, setting.Variables()) {
			subject.Grants = append(subject.Grants, approval.Grant(setting))
		}
		_, overrides := lower[setting.Path()]
		if guards(setting) || overrides && setting.Key.Name != nil || setting.Key == policy.KeyProfile && s.profileRestricts(setting) {
			subject.Restrictions = append(subject.Restrictions, approval.Restriction(setting))
		}
		if setting.Key == policy.KeyProfile {
			subject.Restrictions = append(subject.Restrictions, approval.OwnProfile())
		}
	}
	s.reviewed[path] = subject
}

// distinct merges a file's settings, but keeps apart the rules for one host that an agent's profile narrows differently.
func distinct(settings policy.Settings) policy.Settings {
	type rule struct{ host, group string }
	merged, seen := policy.Merge(settings), map[rule]bool{}
	for _, s := range merged.Of(policy.KeyEgressAllow) {
		seen[rule{s.Value, s.Group()}] = true
	}
	for _, s := range settings.Of(policy.KeyEgressAllow) {
		if r := (rule{s.Value, s.Group()}); !seen[r] {
			seen[r], merged = true, append(merged, s)
		}
	}
	return merged
}

func (s *Stack) profileRestricts(choice policy.Setting) bool {
	profile, err := s.readProfile(choice)
	return err != nil || slices.ContainsFunc(profile, func(l layer) bool { return len(profileGuards(l)) > 0 })
}

// allSubjects returns one for each path, since a file that has gone is a change too.
func (s *Stack) allSubjects() []approval.Subject {
	subjects := make([]approval.Subject, len(s.subjects))
	for i, path := range s.subjects {
		subjects[i] = s.reviewed[path]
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
		return setting.Source.Layer == policy.ProjectLayer && waiting[approval.Grant(cmp.Or(s.narrowedFrom[setting], setting)).ID]
	}
}

// Accept records the project's files as in force, and the changes as approved. Call
// it only when there are none, or the user has agreed to them.
func (s *Stack) Accept() error {
	if err := s.recordTop(); err != nil || s.Tier == policy.Untrusted {
		return err
	}
	if s.pin.firstSight {
		if err := s.pinTo(s.pin); err != nil {
			return err
		}
	}
	for _, subject := range s.allSubjects() {
		changed := slices.ContainsFunc(s.Changes, func(c approval.Change) bool { return c.Path == subject.Path })
		if err := s.Dirs.Approvals().Accept(subject, changed); err != nil {
			return err
		}
	}
	return nil
}

// Expose records that a sandbox can write a path. It must follow [Stack.Accept].
func (s *Stack) Expose(path string) error {
	layout := s.Checkout.layoutBeforeGrant(path)
	return s.Dirs.Approvals().Update(path, func(r *approval.Record) {
		if !r.Writable && r.Layout.Kind == "" {
			r.Layout = layout
		}
		r.Writable = true
	})
}
