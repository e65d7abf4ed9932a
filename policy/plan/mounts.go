package plan

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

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
func (p *Plan) addMounts() error {
	var problems []error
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
	for _, destination := range slices.Sorted(maps.Keys(mounts)) {
		m := mounts[destination]
		if m.setting.Key != policy.KeyMount && shownWritable(m, mounts) {
			continue
		}
		if p.outsideTier(m) {
			p.note(m.setting.Source.Notef("%s is outside the checkout, and is cut by %s", m.setting, p.ceiling))
			continue
		}
		keep, err := p.checkSource(&m)
		if err = errors.Join(err, p.checkLinks(m.setting, writable)); err != nil {
			problems = append(problems, m.setting.Source.Errorf("%s: %w", m.setting, err))
		} else if keep {
			p.Mounts = append(p.Mounts, m)
		}
	}
	return errors.Join(problems...)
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

// outsideTier reports whether a project's file asks for a host path that its tier may not have.
func (p *Plan) outsideTier(m Mount) bool {
	return p.ceiling != nil && m.setting.Source.Layer == policy.ProjectLayer &&
		!policy.Within(p.stack.Checkout.Root, m.Source) && !p.ceiling.AllowsHostPath(m.Source, m.Writable)
}

// checkLinks refuses a grant that a sandbox could steer. A project's own grants
// were approved by where they lead.
func (p *Plan) checkLinks(s policy.Setting, writable map[string]bool) error {
	if s.Source.Layer == policy.ProjectLayer || s.Resolved == "" || s.Resolved == s.Value {
		return nil
	}
	if link := layers.PlantedLink(s.Value, func(dir string) bool {
		return p.stack.Checkout.Exposed(dir) || layers.WithinAny(writable, dir)
	}); link != "" {
		return fmt.Errorf("%s is a link, where a sandbox can have made it; if you mean %s, grant that", link, s.Resolved)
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

// maxRebases bounds the pairs of a pattern and a mount that may overlap.
const maxRebases = 50_000

// throughMounts returns, for each pattern, those that cover the same host files
// where a link or a mount shows them under another path.
func (p *Plan) throughMounts(asked policy.Settings) (derived policy.Settings, err error) {
	budget := maxRebases
	moved := slices.DeleteFunc(slices.Clone(p.Mounts), func(m Mount) bool { return m.Source == m.Destination })
	for _, s := range asked.Of(policy.KeyDeny, policy.KeyProtect, policy.KeyHold) {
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
			fixed := onHost.Fixed()
			for _, m := range moved {
				if !strings.HasPrefix(fixed, m.Source) && !strings.HasPrefix(m.Source, fixed) {
					continue
				}
				if budget--; budget < 0 {
					return nil, s.Source.Errorf("patterns and [mounts] overlap in more than %d ways", maxRebases)
				}
				patterns = append(patterns, onHost.Rebase(m.Source, m.Destination)...)
			}
		}
		for _, other := range patterns[1:] {
			s.Value = other.String()
			derived = append(derived, s)
		}
	}
	return derived, nil
}
