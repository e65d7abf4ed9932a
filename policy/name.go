package policy

import (
	"fmt"
	"strings"
)

// Name is a DNS name in lower case, without the final dot. The zero value is
// no name. Only [ParseName] makes others, so a name that was judged is the
// name that a resolver sees.
type Name struct{ s string }

// The limits of RFC 1035.
const (
	maxNameLength  = 253
	maxLabelLength = 63
)

// ParseName parses an ASCII host name.
func ParseName(s string) (Name, error) {
	name := strings.TrimSuffix(s, ".")
	if len(name) > maxNameLength {
		return Name{}, fmt.Errorf("name %.40q... is longer than %d bytes", s, maxNameLength)
	}
	var last string
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > maxLabelLength {
			return Name{}, fmt.Errorf("name %q needs 1 to %d characters between its dots", s, maxLabelLength)
		}
		for _, r := range label {
			if r > 0x7f {
				return Name{}, fmt.Errorf("name %q is not ASCII; write its xn-- form", s)
			}
			if !isLabelCharacter(r) {
				return Name{}, fmt.Errorf("name %q holds %q", s, r)
			}
		}
		last = label
	}
	// C resolvers read "10.1" and "2130706433" as addresses.
	if strings.Trim(last, "0123456789") == "" {
		return Name{}, fmt.Errorf("%q is neither a name nor a valid address", s)
	}
	return Name{strings.ToLower(name)}, nil
}

func isLabelCharacter(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '-' || r == '_'
}

func (n Name) String() string { return n.s }

// IsZero reports whether n is no name.
func (n Name) IsZero() bool { return n.s == "" }

// parent returns n without its first label.
func (n Name) parent() Name {
	_, rest, _ := strings.Cut(n.s, ".")
	return Name{rest}
}
