package policy

import (
	"cmp"
	_ "embed" // for bundledGroups
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/agentvm/agentvm/policy/configfile"
)

//go:embed groups.toml
var bundledGroups []byte

// PackageGroups are found in the settings of the user's package tools.
var PackageGroups = []string{"npm", "go", "pip", "cargo", "apt"}

// suppliedGroup stands for the hosts of those secrets, in the same file, whose
// value was supplied.
const suppliedGroup = "supplied"

const (
	// packagesGroup stands for those of the [PackageGroups] whose tools the user has.
	packagesGroup = "packages"
	originGroup   = "origin"
)

// maxExpandedRules bounds what the groups in one layer expand to.
const maxExpandedRules = 200_000

func parseGroupName(s string) (string, error) {
	name := strings.ToLower(strings.TrimPrefix(s, "@"))
	if !profileName.MatchString(name) {
		return "", fmt.Errorf("%.100q is not a group's name, which has up to 63 letters, digits, - and _, and no port", s)
	}
	return name, nil
}

// Groups gives @NAME its meaning.
type Groups struct {
	defined map[string][]string
	// Package returns the rules of one of the [PackageGroups]. It is safe for concurrent use, caches its results, and is nil on a node.
	Package func(name string) ([]string, error)
	// Origin returns the rules for the project's origin. It is set with Package.
	Origin func() []string
	// Supplied reports whether the launcher passes a secret.
	Supplied func(name string) bool
}

// NewGroups returns the bundled groups.
func NewGroups(supplied func(name string) bool) Groups {
	definitions, _ := parseBundledGroups() // they are embedded, and tested
	return Groups{Supplied: supplied}.With(definitions)
}

var parseBundledGroups = sync.OnceValues(func() (Settings, error) { return Parse(Source{Place: "groups.toml"}, bundledGroups) })

// GroupNames returns those that everyone has, each after its @.
func GroupNames() []string {
	var names []string
	for _, name := range NewGroups(nil).names() {
		names = append(names, "@"+name)
	}
	return names
}

func (g Groups) names() []string {
	return slices.Concat(slices.Sorted(maps.Keys(g.defined)), PackageGroups, []string{packagesGroup, originGroup})
}

// With returns g with the definitions in ss. They add to a bundled group, and
// replace a package group.
func (g Groups) With(ss Settings) Groups {
	defined := map[string][]string{}
	for name, rules := range g.defined {
		defined[name] = slices.Clip(rules)
	}
	for _, s := range ss.Of(KeyGroup) {
		defined[s.Name] = append(defined[s.Name], s.Value)
	}
	g.defined = defined
	return g
}

// Expand returns a layer with rules in place of its groups, and without its
// definitions. It leaves it to [Groups.With] to make those count.
func (g Groups) Expand(layer Settings) (Settings, error) {
	e := groupExpansion{Groups: g}
	for _, secret := range layer.Of(KeySecret) {
		if g.Supplied(secret.Name) {
			e.supplied = append(e.supplied, secret.Value)
		}
	}
	for _, s := range layer {
		switch {
		case s.Key == KeyGroup:
		case s.Key.Type == ruleType && strings.HasPrefix(s.Value, "@"):
			s.Written = cmp.Or(s.Written, s.Value)
			if err := e.add(s, nil); err != nil {
				return nil, s.Source.Errorf("%s: %w", s.Path(), err)
			}
		default:
			e.settings = append(e.settings, s)
		}
	}
	return e.settings, nil
}

type groupExpansion struct {
	Groups
	supplied []string
	settings Settings
	steps    int
}

// add adds s, or what its value stands for. within are the groups that led to it.
func (e *groupExpansion) add(s Setting, within []string) error {
	name, isGroup := strings.CutPrefix(s.Value, "@")
	switch e.steps++; {
	case e.steps > maxExpandedRules:
		return fmt.Errorf("the groups expand to more than %d rules", maxExpandedRules)
	case !isGroup:
		s.group = e.bundledGroup(within)
		e.settings = append(e.settings, s)
		return nil
	case slices.Contains(within, name):
		return fmt.Errorf("the group @%s holds itself", name)
	}
	rules, err := e.rules(name)
	for i := 0; err == nil && i < len(rules); i++ {
		s.Value = rules[i]
		err = e.add(s, append(within, name))
	}
	return err
}

func (e *groupExpansion) rules(name string) ([]string, error) {
	switch rules, defined := e.defined[name]; {
	case name == suppliedGroup:
		return e.supplied, nil
	case defined:
		return rules, nil
	case !slices.Contains(e.names(), name):
		return nil, fmt.Errorf("unknown group @%s%s", name, cmp.Or(configfile.Suggest(name, e.names()), "; the bundled ones are "+strings.Join(GroupNames(), ", ")))
	case e.Package == nil:
		return nil, fmt.Errorf("@%s depends on a user's own settings, so only `agentvm compile` can resolve it", name)
	case name == originGroup:
		return e.Origin(), nil
	case name == packagesGroup:
		return e.packages(), nil
	}
	return e.Package(name)
}

// packages returns the groups whose tools the user has. It asks those at the same time, since each takes a while to start.
func (e *groupExpansion) packages() []string {
	var asking sync.WaitGroup
	found := make([][]string, len(PackageGroups))
	for i, name := range PackageGroups {
		asking.Go(func() {
			if _, err := e.rules(name); err == nil { // a tool that is missing needs none
				found[i] = []string{"@" + name}
			}
		})
	}
	asking.Wait()
	return slices.Concat(found...)
}
