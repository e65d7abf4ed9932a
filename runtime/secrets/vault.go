// Package secrets keeps a sandbox's secrets from its guest. The shim takes each value
// from where the launcher put it, gives the guest a placeholder, and tells the gateway both.
package secrets

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/secrets/scrub"
)

// Bounds on what a sandbox remembers: all values and their size, and one file's earlier ones.
const (
	maxValues     = 256
	maxValueBytes = 256 << 10
	maxPastValues = 8
)

// Secret is one that has had a value, or can get one from the launcher's broker.
type Secret struct {
	policy.Secret
	Values []Value
	// Stable is set if the secret has a [policy.Placeholder] too. That stands for Latest, or without one for the broker's value.
	Stable bool
	Latest string
}

// Value is one that a secret has or has had.
type Value struct {
	scrub.Pair
	// Current is sent for the placeholder. It differs from the value once its file has been updated.
	Current string
	// origin names that file, and is empty for a variable.
	origin string
	// pinned values are in a process's environment, and so are never forgotten.
	pinned bool
}

// Set is all that the gateway is told.
type Set []Secret

// Scrubber returns one for every value.
func (set Set) Scrubber() *scrub.Scrubber { return scrub.New(set.Pairs()) }

// Pairs returns every value with its placeholder.
func (set Set) Pairs() (pairs []scrub.Pair) {
	for _, s := range set {
		for _, v := range s.Values {
			pairs = append(pairs, v.Pair)
		}
	}
	return pairs
}

// Vault is safe for concurrent use.
type Vault struct {
	rules map[string]policy.Secret
	// publish is called with each new set, before any of its placeholders is handed out.
	publish func(Set) error
	// stable is set before any value is added.
	stable bool

	mu       sync.Mutex
	set      Set
	scrubber *scrub.Scrubber
}

// NewVault returns one without values.
func NewVault(rules []policy.Secret, publish func(Set) error) *Vault {
	v := &Vault{rules: map[string]policy.Secret{}, publish: publish, scrubber: &scrub.Scrubber{}}
	for _, rule := range rules {
		v.rules[rule.Name] = rule
	}
	return v
}

// UseStablePlaceholders gives each secret's variable its [policy.Placeholder], and has the gateway ask
// the broker for the declared secrets that have no value here. It must be the first call.
func (v *Vault) UseStablePlaceholders() error {
	v.stable = true
	for _, name := range slices.Sorted(maps.Keys(v.rules)) {
		if rule := v.rules[name]; rule.Declared && !rule.Removed {
			v.set = append(v.set, Secret{Secret: rule, Stable: true})
		}
	}
	return v.publish(v.set)
}

// Scrubber returns one for the values so far.
func (v *Vault) Scrubber() *scrub.Scrubber {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.scrubber
}

// IsEmpty reports whether no secret has had a value.
func (v *Vault) IsEmpty() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.set) == 0
}

// nameOf returns that of a secret which has had the value, or "".
func (v *Vault) nameOf(value string) string {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, s := range v.set {
		if slices.ContainsFunc(s.Values, func(v Value) bool { return v.Value == value }) {
			return s.Name
		}
	}
	return ""
}

// TakeVariables learns the values in a process's environment.
func (v *Vault) TakeVariables(env []string) error {
	for _, entry := range env {
		name, text, _ := strings.Cut(entry, "=")
		rule, isSecret := v.rules[name]
		if !isSecret || strings.TrimSpace(text) == "" || v.stable && policy.PlaceholderTail(text) != "" {
			continue
		}
		value, err := policy.SecretValue(text)
		// What is so short is a stand-in already, such as local model servers take.
		if err != nil && (rule.Removed || !rule.Declared && len(strings.TrimSpace(text)) < policy.MinSecretBytes) {
			continue
		}
		if err == nil {
			_, err = v.add(name, "", value, true)
		}
		if err != nil {
			return fmt.Errorf("the secret %s %w", name, err)
		}
	}
	return nil
}

// Hide puts placeholders into the guest's copy of a process.
func (v *Vault) Hide(process *specs.Process) {
	process.Env = v.withStablePlaceholders(process.Env)
	scrubber := v.Scrubber()
	hide := func(texts []string) (hidden []string) {
		for _, text := range texts {
			hidden = append(hidden, scrubber.String(text))
		}
		return hidden
	}
	process.Env, process.Args, process.Cwd = hide(process.Env), hide(process.Args), scrubber.String(process.Cwd)
}

// withStablePlaceholders replaces the values of the secrets' own variables.
func (v *Vault) withStablePlaceholders(env []string) []string {
	env = slices.Clone(env)
	for i, entry := range env {
		name, text, _ := strings.Cut(entry, "=")
		if _, isSecret := v.rules[name]; v.stable && isSecret {
			if value, _ := policy.SecretValue(text); v.nameOf(value) != "" { // what is no value has no name
				env[i] = name + "=" + policy.Placeholder(name, value)
			}
		}
	}
	return env
}

// add returns the placeholder for a value's variable. Its error follows the secret's name.
func (v *Vault) add(name, origin, value string, pin bool) (string, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	set := slices.Clone(v.set)
	i := slices.IndexFunc(set, func(s Secret) bool { return s.Name == name })
	if i < 0 {
		i, set = len(set), append(set, Secret{Secret: v.rules[name], Stable: v.stable})
	}
	placeholder := set.placeholderOf(value)
	values := updated(set[i].Values, Value{Pair: scrub.Pair{Value: value, Placeholder: placeholder}, Current: value, origin: origin, pinned: pin})
	latest := ""
	if v.stable {
		placeholder, latest = policy.Placeholder(name, value), value
	}
	if slices.Equal(values, set[i].Values) && latest == set[i].Latest {
		return placeholder, nil
	}
	set[i].Values, set[i].Latest = values, latest
	if err := set.checkSize(); err != nil {
		return "", err
	}
	if err := v.publish(set); err != nil {
		return "", fmt.Errorf("could not be handed to the gateway: %w", err)
	}
	v.set, v.scrubber = set, set.Scrubber()
	return placeholder, nil
}

// updated returns values with one more, which is now the current one of its file.
func updated(values []Value, added Value) []Value {
	values = slices.Clone(values)
	if i := slices.IndexFunc(values, func(v Value) bool { return v.Value == added.Value && v.origin == added.origin }); i >= 0 {
		values[i].pinned = values[i].pinned || added.pinned
	} else {
		values = append(values, added)
	}
	past := 0
	for i, value := range slices.Backward(values) {
		if added.origin == "" || value.origin != added.origin {
			continue
		}
		values[i].Current = added.Value
		if past++; past > maxPastValues && !value.pinned && value.Value != added.Value {
			values = slices.Delete(values, i, i+1)
		}
	}
	return values
}

func (set Set) checkSize() error {
	count, size := 0, 0
	for _, s := range set {
		for _, v := range s.Values {
			count, size = count+1, size+len(v.Value)
		}
	}
	if count > maxValues || size > maxValueBytes {
		return fmt.Errorf("is one too many: a sandbox holds %d values, of %d bytes in all", maxValues, maxValueBytes)
	}
	return nil
}

// placeholderOf returns the one that a value has under any name, or a new one.
func (set Set) placeholderOf(value string) string {
	for _, s := range set {
		if i := slices.IndexFunc(s.Values, func(v Value) bool { return v.Value == value }); i >= 0 {
			return s.Values[i].Placeholder
		}
	}
	placeholder := policy.KeyPrefix(value)
	if len(value)-len(placeholder) < policy.MinSecretBytes {
		placeholder = ""
	}
	for len(placeholder) < len(value) {
		placeholder += rand.Text()
	}
	return placeholder[:len(value)]
}
