package policy

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/agentvm/agentvm/policy/tomlfile"
)

// AnnotationPrefix starts the key of every policy annotation.
const AnnotationPrefix = "io.agentvm."

// MaxAnnotationBytes bounds a policy's annotations, keys and values together.
// It is what Kubernetes allows an object.
const MaxAnnotationBytes = 256 << 10

// Annotations are a container's OCI annotations.
type Annotations map[string]string

// Annotations returns all of p except its host paths.
func (p Policy) Annotations() (Annotations, error) {
	a := Annotations{}
	for _, k := range keys {
		if k.items == nil {
			continue
		}
		// No item of these keys can hold a separator or a percent sign.
		if items := k.items(p); len(items) > 0 {
			a[AnnotationPrefix+k.annotation] = strings.Join(items, ",")
		}
	}
	return a, a.checkSize()
}

// Policy parses the annotations that are agentvm's, and ignores the others.
func (a Annotations) Policy() (Policy, error) {
	if err := a.checkSize(); err != nil {
		return Policy{}, err
	}
	var p Policy
	for _, name := range a.ours() {
		k, err := annotationKey(name)
		if err != nil {
			return Policy{}, err
		}
		items, err := decodeList(a[name])
		if err == nil {
			err = k.set(&p, items)
		}
		if err != nil {
			return Policy{}, fmt.Errorf("annotation %s: %w", name, err)
		}
	}
	return p, nil
}

// CheckWithin fails if a holds a policy annotation that differs from the pod's,
// where it would have no effect.
func (a Annotations) CheckWithin(pod Annotations) error {
	for _, name := range a.ours() {
		if value, ok := pod[name]; !ok || value != a[name] {
			return fmt.Errorf("the annotation %.200q differs from the pod's, whose policy was fixed when it started", name)
		}
	}
	return nil
}

// ours returns the keys that are meant for agentvm, sorted. That includes keys
// with stray spaces or capitals, which must be refused and not overlooked.
func (a Annotations) ours() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(a)), func(name string) bool {
		return !strings.HasPrefix(strings.ToLower(strings.TrimSpace(name)), strings.TrimSuffix(AnnotationPrefix, "."))
	})
}

func (a Annotations) checkSize() error {
	size := 0
	for _, name := range a.ours() {
		size += len(name) + len(a[name])
	}
	if size > MaxAnnotationBytes {
		return fmt.Errorf("the %s* annotations take %d bytes, and the limit is %d", AnnotationPrefix, size, MaxAnnotationBytes)
	}
	return nil
}

func annotationKey(name string) (key, error) {
	var known []string
	for _, k := range keys {
		if k.annotation == "" {
			continue
		}
		full := AnnotationPrefix + k.annotation
		known = append(known, full)
		if name != full && (!k.family || !strings.HasPrefix(name, full+".")) {
			continue
		}
		if k.add == nil {
			return key{}, fmt.Errorf("annotation %.200q is %w", name, ErrNotEnforced)
		}
		return k, nil
	}
	return key{}, fmt.Errorf("unknown annotation %.200q%s", name, tomlfile.Suggest(name, known))
}

func splitList(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func decodeList(value string) ([]string, error) {
	items := splitList(value)
	for i, item := range items {
		decoded, err := url.PathUnescape(item)
		if err != nil {
			return nil, fmt.Errorf("%.300q has a %% that is not followed by two hex digits", item)
		}
		items[i] = decoded
	}
	return items, nil
}
