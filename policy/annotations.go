package policy

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/agentvm/agentvm/policy/configfile"
)

// AnnotationPrefix starts the key of every policy annotation.
const AnnotationPrefix = "io.agentvm."

// TrustAnnotation lowers a run's tier.
const TrustAnnotation = AnnotationPrefix + "trust"

// MaxAnnotationBytes bounds a policy's annotations, keys and values together.
// It is what Kubernetes allows an object.
const MaxAnnotationBytes = 256 << 10

// Annotations are a container's OCI annotations.
type Annotations map[string]string

// Annotations returns the settings that the runtime enforces, of one layer or a merger.
func (ss Settings) Annotations() (Annotations, error) {
	items := map[string][]string{}
	for _, s := range ss {
		if s.Key.Annotation != "" {
			name := strings.Replace(s.Key.AnnotationName(), "*", s.Name, 1)
			items[name] = append(items[name], encodeItem(s.Value))
		}
	}
	a := Annotations{}
	for name, values := range items {
		a[name] = strings.Join(values, ",")
	}
	return a, a.CheckSize()
}

// Settings parses the annotations that are agentvm's, and ignores the others.
func (a Annotations) Settings() (Settings, error) {
	if err := a.CheckSize(); err != nil {
		return nil, err
	}
	var ss Settings
	for _, name := range a.ours() {
		if name == TrustAnnotation {
			continue
		}
		s, err := annotationKey(name)
		if err != nil {
			return nil, err
		}
		items := splitList(a[name])
		if (!s.Key.List || s.Key.Name != nil) && len(items) == 0 || !s.Key.List && len(items) > 1 {
			return nil, s.Source.Errorf("takes one value, not %d", len(items))
		}
		for _, item := range items {
			decoded, err := url.PathUnescape(item)
			if err != nil {
				return nil, s.Source.Errorf("%.300q has a %% that is not followed by two hex digits", item)
			}
			if s.Value, err = s.Key.Type.canonical(decoded); err != nil {
				return nil, s.Source.Errorf("%w", err)
			}
			ss = append(ss, s)
		}
	}
	return ss, ss.CheckLayer()
}

// Tier returns the tier that the annotations ask for, which is [Owner] if they do not.
func (a Annotations) Tier() (Tier, error) {
	value, ok := a[TrustAnnotation]
	if !ok {
		return Owner, nil
	}
	tier, err := ParseTier(strings.TrimSpace(value))
	if err != nil {
		return 0, fmt.Errorf("annotation %s: %w", TrustAnnotation, err)
	}
	return tier, nil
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

// IsAnnotation reports whether a key is meant for agentvm. That includes keys with
// stray spaces or capitals, which must be refused and not overlooked.
func IsAnnotation(name string) bool {
	return strings.HasPrefix(strings.ToLower(strings.TrimSpace(name)), strings.TrimSuffix(AnnotationPrefix, "."))
}

// ours returns the keys that are meant for agentvm, sorted.
func (a Annotations) ours() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(a)), func(name string) bool { return !IsAnnotation(name) })
}

// CheckSize fails if agentvm's annotations take more than [MaxAnnotationBytes].
func (a Annotations) CheckSize() error {
	size := 0
	for _, name := range a.ours() {
		size += len(name) + len(a[name])
	}
	if size > MaxAnnotationBytes {
		return fmt.Errorf("the %s* annotations take %d bytes, and the limit is %d", AnnotationPrefix, size, MaxAnnotationBytes)
	}
	return nil
}

// annotationKey returns a setting without its value.
func annotationKey(annotation string) (Setting, error) {
	s := Setting{Source: Source{Layer: AnnotationLayer, Place: "annotation " + annotation}}
	known := []string{TrustAnnotation}
	for _, s.Key = range Keys {
		if s.Key.Annotation == "" {
			continue
		}
		full, family := strings.CutSuffix(s.Key.AnnotationName(), "*")
		if name, ok := strings.CutPrefix(annotation, full); ok && family {
			s.Name = name
			if _, err := s.Key.Name.canonical(name); err != nil || name == anySecret {
				return s, fmt.Errorf("annotation %.200q does not end in a variable's name", annotation)
			}
			return s, nil
		} else if annotation == full {
			return s, nil
		}
		known = append(known, full)
	}
	return s, fmt.Errorf("unknown annotation %.200q%s", annotation, configfile.Suggest(annotation, known))
}

func isSeparator(r rune) bool { return r == ',' || unicode.IsSpace(r) }

func splitList(value string) []string { return strings.FieldsFunc(value, isSeparator) }

// encodeItem also encodes $, which Compose would expand.
func encodeItem(item string) string {
	var b strings.Builder
	for _, r := range item {
		if isSeparator(r) || r == '%' || r == '$' || !unicode.IsPrint(r) {
			b.WriteString(strings.ReplaceAll(url.QueryEscape(string(r)), "+", "%20"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}
