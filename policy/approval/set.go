package approval

import (
	"path/filepath"

	"github.com/agentvm/agentvm/policy"
)

// set answers whether some items cover another.
type set struct {
	// amounts are by id.
	amounts map[string]int64
	// paths holds those that are granted, and whether for writing.
	paths  map[string]bool
	egress *policy.Egress
	// patterns are by their key's path.
	patterns map[string]*policy.PathSet
}

// comparableKeys are those whose items carry their values, since one can cover another.
var comparableKeys = []*policy.Key{policy.KeyRead, policy.KeyWrite, policy.KeyEgressDeny, policy.KeyDeny, policy.KeyProtect}

func newSet(items []Item) set {
	s := set{amounts: map[string]int64{}, paths: map[string]bool{}}
	var ss policy.Settings
	for _, item := range items {
		s.amounts[item.ID] = item.Amount
		for _, key := range comparableKeys {
			if key.Path == item.Key {
				ss = append(ss, policy.Setting{Key: key, Value: item.Value})
			}
		}
	}
	for _, grant := range ss.Of(policy.KeyRead, policy.KeyWrite) {
		s.paths[grant.Value] = s.paths[grant.Value] || grant.Key == policy.KeyWrite
	}
	s.egress = policy.NewEgress(ss.Policy().Network)
	s.patterns = map[string]*policy.PathSet{
		policy.KeyDeny.Path:    policy.NewPathSet(ss.Of(policy.KeyDeny)),
		policy.KeyProtect.Path: policy.NewPathSet(ss.Of(policy.KeyDeny, policy.KeyProtect)),
	}
	return s
}

// grants reports whether s gives all that item does.
func (s set) grants(item Item) bool {
	if most, ok := s.amounts[item.ID]; ok {
		return item.Amount <= most
	}
	if _, ok := s.amounts[item.coveredBy]; ok && item.coveredBy != "" {
		return true
	}
	if item.Key != policy.KeyRead.Path && item.Key != policy.KeyWrite.Path {
		return false
	}
	for path := item.Value; path != filepath.Dir(path); path = filepath.Dir(path) {
		if writable, ok := s.paths[path]; ok && (writable || item.Key == policy.KeyRead.Path) {
			return true
		}
	}
	return false
}

// keeps reports whether s restricts all that item does.
func (s set) keeps(item Item) bool {
	if now, ok := s.amounts[item.ID]; ok {
		return now <= item.Amount
	}
	if item.Key == policy.KeyEgressDeny.Path {
		rule, err := policy.ParseRule(item.Value)
		return err == nil && s.egress.DeniesAll(rule)
	}
	pattern, err := policy.ParsePattern(item.Value)
	if patterns := s.patterns[item.Key]; patterns != nil && err == nil && pattern.Fixed() != "" {
		// With the path for a volume, a pattern for every volume sees only its last name.
		_, ok := patterns.Find(pattern.Fixed(), pattern.Fixed())
		return ok
	}
	return false
}
