package plan

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
)

// Mount is a host path that the launcher mounts.
type Mount struct {
	// Source has its links resolved.
	Source      string `json:"source"`
	Destination string `json:"destination"`
	Writable    bool   `json:"writable"`

	setting policy.Setting
	// absent is set for a directory that [Plan.Prepare] makes.
	absent bool
}

// addMounts lists parents first. Grants add up, so a path at or below one that is
// granted for writing is writable.
func (p *Plan) addMounts() (problems error) {
	mounts, writable := map[string]Mount{}, map[string]bool{}
	for _, s := range p.Settings.Of(layers.MountKeys...) {
		m := Mount{Source: s.Resolved, Destination: cmp.Or(s.Name, s.Value), Writable: layers.Writable(s), setting: s}
		if s.Key == policy.KeyMount || !mounts[m.Destination].Writable && mounts[m.Destination].setting.Key != policy.KeyMount {
			mounts[m.Destination] = m
		}
	}
	for _, m := range mounts {
		writable[m.Source] = writable[m.Source] || m.Writable
	}
	if root := p.stack.Checkout.Root; !layers.HoldsHome(root) {
		writable[root] = true // by an earlier run, or by whoever sent the code
	}
	for _, destination := range slices.Sorted(maps.Keys(mounts)) {
		m := mounts[destination]
		if m.setting.Key != policy.KeyMount && shownWritable(m, mounts) {
			continue
		}
		keep, err := p.checkSource(&m)
		if err = errors.Join(err, checkLinks(m, writable)); err != nil {
			problems = errors.Join(problems, m.setting.Source.Errorf("%s: %w", m.setting, err))
		} else if keep {
			p.Mounts = append(p.Mounts, m)
		}
	}
	return problems
}

// shownWritable reports whether a wider grant already shows a path. Mounting it
// again would follow any link that a guest has left in its place.
func shownWritable(m Mount, mounts map[string]Mount) bool {
	for dir := range layers.Upward(filepath.Dir(m.Destination)) {
		if outer, ok := mounts[dir]; ok && (outer.Writable || outer.setting.Key == policy.KeyMount) {
			return outer.setting.Key != policy.KeyMount
		}
	}
	return false
}

// checkLinks refuses a path that a link leads out of a writable directory. A
// project's own grants were approved by where they lead.
func checkLinks(m Mount, writable map[string]bool) error {
	if m.setting.Source.Layer == policy.ProjectLayer || m.Source == m.setting.Value {
		return nil
	}
	for dir := range layers.Upward(filepath.Dir(m.setting.Value)) {
		for tree := range layers.Upward(layers.Resolve(dir)) {
			if writable[tree] && !policy.Within(tree, m.Source) {
				return errors.New("a link leads it out of " + tree + ", which a sandbox can write; grant " + m.Source + " by its own path if you mean that")
			}
		}
	}
	return nil
}

// checkSource reports whether the host has something to mount.
func (p *Plan) checkSource(m *Mount) (keep bool, err error) {
	if p.remote {
		return true, nil
	}
	_, err = os.Stat(m.Source)
	switch s := m.setting; {
	case !errors.Is(err, fs.ErrNotExist):
		return true, err
	case s.Key == policy.KeyMount && m.Writable:
		m.absent = true
		p.note(s.Source.Notef("%s does not exist yet, and a run makes it as a directory", s))
		return true, nil
	case m.Writable || !fromProfile(s):
		return false, errors.New("no such file or directory")
	case s.Source.Layer != policy.BundledLayer:
		p.note(s.Source.Notef("%s is left out, because it does not exist", s))
	}
	return false, nil
}

// Prepare makes the directories that the mounts need, and records which the
// sandbox can write. The layers must have been accepted.
func (p *Plan) Prepare() error {
	for _, m := range p.Mounts {
		if m.absent {
			if err := os.MkdirAll(m.Source, 0o755); err != nil {
				return m.setting.Source.Errorf("%w", err)
			}
		}
		if layers.Writable(m.setting) {
			if err := p.stack.Expose(m.Source); err != nil {
				return err
			}
		}
	}
	return nil
}

// throughMounts returns, for each pattern, those that cover the same host files
// where a link or a mount shows them under another path.
func (p *Plan) throughMounts(asked policy.Settings) (derived policy.Settings) {
	moved := slices.DeleteFunc(slices.Clone(p.Mounts), func(m Mount) bool { return m.Source == m.Destination })
	for _, s := range asked.Of(policy.KeyDeny, policy.KeyProtect) {
		pattern, _ := policy.ParsePattern(s.Value) // it has been checked
		fixed := pattern.Fixed()
		if fixed == "" {
			continue
		}
		patterns := []policy.Pattern{pattern}
		if resolved := layers.Resolve(fixed); resolved != fixed {
			patterns = append(patterns, pattern.Rebase(fixed, resolved)...)
		}
		for _, onHost := range patterns {
			for _, m := range moved {
				patterns = append(patterns, onHost.Rebase(m.Source, m.Destination)...)
			}
		}
		for _, other := range patterns[1:] {
			s.Value = other.String()
			derived = append(derived, s)
		}
	}
	return derived
}
