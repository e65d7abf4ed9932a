package layers

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// withProfile puts the chosen profile's layers below the others.
func (s *Stack) withProfile(layers []layer) ([]layer, error) {
	for _, l := range layers {
		if claims := l.settings.Of(policy.KeyAppliesTo); len(claims) > 0 {
			return nil, claims[0].Source.Errorf("applies_to belongs in a profile; `agentvm config paths` says where those go")
		}
	}
	var err error
	if s.Profile, err = s.chooseProfile(slices.DeleteFunc(slices.Clone(layers), func(l layer) bool { return !l.isOwn() })); err != nil {
		return nil, err
	}
	own, err := s.readProfile(s.Profile)
	if err != nil {
		return nil, err
	}
	s.keepNarrowing(own, layers)
	for _, l := range layers {
		if named := l.settings.Last(policy.KeyProfile); named.Key != nil && named.Source.Layer != policy.UserLayer {
			if s.Profile, err = named.Expand(s.context(l)); err != nil {
				return nil, err
			}
		}
	}
	chosen, err := s.readProfile(s.Profile)
	// A project can choose the floor without approval, and that must not widen its groups.
	s.narrow = hasAgentProfile(own) || hasAgentProfile(chosen)
	for _, l := range chosen {
		if l.profile.Path == "" && !l.profile.Agent {
			s.Base = l.profile.Name
		}
	}
	return slices.Concat(s.runLayer(), chosen, guardsLeftOut(own, chosen), layers), err
}

// runLayer is what `agentvm run` gives unasked, below even the profile.
func (s *Stack) runLayer() []layer {
	if s.Run == nil {
		return nil
	}
	project := policy.Setting{Key: policy.KeyWrite, Value: ".", Source: policy.Source{Layer: policy.RunLayer, Place: "agentvm run"}}
	return []layer{{settings: append(policy.Settings{project}, s.Run...), dir: s.Checkout.Top(), literal: true}}
}

// guardsLeftOut returns the restrictions of the user's own profile that the chosen one lacks.
func guardsLeftOut(own, chosen []layer) (layers []layer) {
	for _, l := range own {
		if slices.ContainsFunc(chosen, func(other layer) bool { return other.profile.Name == l.profile.Name }) {
			continue
		}
		l.settings = append(profileGuards(l), l.settings.Of(policy.KeyGroup)...)
		layers = append(layers, l.asProfile()) // a node will not find them in a bundled one
	}
	return layers
}

// chooseProfile returns the setting that would pick the profile if the project had
// no files: the nearest, except that a claim on the program beats the user's default.
func (s *Stack) chooseProfile(own []layer) (policy.Setting, error) {
	var named policy.Setting
	for _, l := range own {
		if last := l.settings.Last(policy.KeyProfile); last.Key != nil {
			var err error
			if named, err = last.Expand(s.context(l)); err != nil {
				return named, err
			}
		}
	}
	claims, err := s.claims()
	switch s.Claimed = len(claims) > 0; {
	case s.Check && err != nil:
		return named, err
	case named.Key != nil && named.Source.Layer != policy.UserLayer, s.Program == "":
		if err != nil {
			s.note(policy.Note{Message: "a profile cannot be used: " + err.Error()})
		}
	case err != nil:
		return named, fmt.Errorf("cannot tell which profile claims %q; mend this, or choose with --profile:\n%w", s.Program, err)
	case len(claims) > 1:
		var names []string
		for _, claim := range claims {
			names = append(names, fmt.Sprintf("%s (%s)", claim.Value, claim.Source))
		}
		return named, fmt.Errorf("%q is claimed by the profiles %s; choose with --profile", s.Program, strings.Join(names, " and "))
	case len(claims) == 1:
		return claims[0], nil
	}
	return cmp.Or(named, policy.Setting{Key: policy.KeyProfile, Value: policy.Floor, Source: policy.Source{Place: "the default"}}), nil
}

// claims returns a setting of the profile for each profile that claims the program.
// It reads every one, so that none can fail unseen.
func (s *Stack) claims() (claims policy.Settings, problems error) {
	names, notes, problems := s.profiles.Names()
	s.note(notes...)
	var bundled policy.Settings
	claimed := map[string]policy.Source{}
	// A program that is not on the host can still be in the image.
	onPath, _ := exec.LookPath(s.Program)
	if strings.Contains(s.Program, "/") {
		onPath, _ = filepath.Abs(s.Program)
	}
	for _, name := range names {
		p, err := s.profiles.Load(name)
		programs, expandErr := p.Settings.Of(policy.KeyAppliesTo).Expand(s.context(layer{dir: filepath.Dir(p.Path)}))
		problems = errors.Join(problems, err, expandErr)
		for _, claim := range programs {
			if p.Agent {
				continue
			}
			if other, ok := claimed[claim.Value]; ok && s.Check {
				s.note(claim.Source.Notef("%q is also claimed at %s, so running it will need --profile", claim.Value, other))
			}
			claimed[claim.Value] = claim.Source
		}
		if i := slices.IndexFunc(programs, func(claim policy.Setting) bool {
			return s.Program != "" && (claim.Value == filepath.Base(s.Program) || claim.Value == onPath)
		}); i >= 0 {
			claim := policy.Setting{Key: policy.KeyProfile, Value: p.Name, Source: programs[i].Source}
			if p.Agent {
				bundled = append(bundled, claim)
			} else {
				claims = append(claims, claim)
			}
		}
	}
	if len(claims) == 0 {
		claims = bundled
	}
	return claims, problems
}

// readProfile returns the layers of a chosen profile, from the floor up.
func (s *Stack) readProfile(choice policy.Setting) ([]layer, error) {
	chain, err := s.profiles.Chain(choice.Value)
	if err != nil {
		return nil, choice.Source.Errorf("%w", err)
	}
	layers := make([]layer, len(chain))
	for i, p := range chain {
		layers[i] = layer{profile: p, dir: filepath.Dir(p.Path), settings: p.Settings.Where(func(s policy.Setting) bool {
			return s.Key != policy.KeyProfile && s.Key != policy.KeyAppliesTo
		})}
	}
	return layers, nil
}
