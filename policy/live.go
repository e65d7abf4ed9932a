package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The annotations of a task's Update that change a running sandbox. At its start they are unknown.
const (
	liveAllow = AnnotationPrefix + "live.allow"
	liveDeny  = AnnotationPrefix + "live.deny"
	// livePrefix goes before the name of each of the [EgressAnnotations].
	livePrefix = AnnotationPrefix + "live.replace."
)

// maxLiveRules bounds what can be added to a running sandbox.
const maxLiveRules = 10_000

// EgressAnnotations are those that a running sandbox can have replaced.
var EgressAnnotations = []string{KeyEgressAllow.AnnotationName(), KeyEgressDeny.AnnotationName(), KeyHTTPGrant.AnnotationName(), KeyHTTPDeny.AnnotationName()}

// Change is rules to add to a running sandbox.
type Change struct {
	Allow, Deny []Rule
	// Replace holds new values for some of the [EgressAnnotations]. Rules that were added stay.
	Replace Annotations
}

func liveName(annotation string) string {
	return livePrefix + strings.TrimPrefix(annotation, AnnotationPrefix)
}

// Annotations returns the form in which c travels.
func (c Change) Annotations() Annotations {
	a := Annotations{}
	for name, value := range c.Replace {
		a[liveName(name)] = value
	}
	for name, rules := range map[string][]Rule{liveAllow: c.Allow, liveDeny: c.Deny} {
		for _, r := range rules {
			a[name] = strings.TrimPrefix(a[name]+","+r.String(), ",")
		}
	}
	return a
}

// CutChange returns the change that a holds, and its other annotations.
func (a Annotations) CutChange() (c Change, rest Annotations, err error) {
	if err := a.CheckSize(); err != nil {
		return c, nil, err
	}
	rest = maps.Clone(a)
	for name, rules := range map[string]*[]Rule{liveAllow: &c.Allow, liveDeny: &c.Deny} {
		for _, item := range splitList(a[name]) {
			r, err := ParseRule(item)
			if err != nil {
				return Change{}, nil, err
			}
			*rules = append(*rules, r)
		}
		delete(rest, name)
	}
	c.Replace = Annotations{}
	for _, name := range EgressAnnotations {
		if value, ok := a[liveName(name)]; ok {
			c.Replace[name] = value
			delete(rest, liveName(name))
		}
	}
	return c, rest, nil
}

// IsZero reports whether c changes nothing.
func (c Change) IsZero() bool { return len(c.Allow)+len(c.Deny)+len(c.Replace) == 0 }

// Then returns the sum of c and a later change, whose rules take back the same ones in c.
func (c Change) Then(later Change) Change {
	again := map[Rule]bool{}
	for _, r := range slices.Concat(later.Allow, later.Deny) {
		again[r] = true
	}
	without := func(rules []Rule) []Rule {
		return slices.DeleteFunc(slices.Clone(rules), func(r Rule) bool { return again[r] })
	}
	return Change{Allow: append(without(c.Allow), later.Allow...), Deny: append(without(c.Deny), later.Deny...)}
}

// Changed returns the run's network after past changes and one more. It fails if
// that allows what the ceiling does not, or what a deny would keep closed.
func (r *Run) Changed(past, next Change) (Network, error) {
	all, n := past.Then(next), r.Network
	if len(all.Allow)+len(all.Deny) > maxLiveRules {
		return n, fmt.Errorf("a running sandbox takes at most %d more rules", maxLiveRules)
	}
	n.Allow, n.Deny = slices.Concat(n.Allow, all.Allow), slices.Concat(n.Deny, all.Deny)
	egress := NewEgress(n)
	for _, rule := range next.Allow {
		if why, dead := egress.Defeats(rule); dead {
			return n, fmt.Errorf("cannot allow %s: %s", rule, why)
		}
		if egress.ceiling != nil && !egress.ceiling.AllowsAll(Setting{Value: rule.String()}) {
			return n, fmt.Errorf("cannot allow %s: %s does not allow all of it", rule, r.Ceiling)
		}
	}
	return n, nil
}
