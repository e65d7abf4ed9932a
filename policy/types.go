package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"
)

// Type is a kind of value.
type Type struct {
	// parse returns a value's canonical spelling.
	parse func(string) (string, error)
	// amount is set for numbers.
	amount func(string) int64
	// word values hold no comma or space, so one string can list several.
	word bool
	// verbatim values keep the spaces around them.
	verbatim bool
	// hostPath values may start with ~ or be relative, and those with glob are patterns.
	hostPath, glob bool
}

// IsSwitch reports whether values of t are true or false.
func (t *Type) IsSwitch() bool { return t == switchType }

// IsHostPath reports whether values of t name the host's files.
func (t *Type) IsHostPath() bool { return t.hostPath }

const (
	on        = "true"
	noNetwork = "none"
)

// SocketKinds are the sockets that a policy can name without their paths.
var SocketKinds = []string{"x11", "wayland", "pulse", "pipewire", "ssh-agent"}

var (
	profileType    = &Type{parse: ParseProfileName}
	groupNameType  = &Type{parse: parseGroupName}
	classType      = &Type{parse: parseClassOrNone, word: true}
	ruleType       = &Type{parse: parseRuleOrGroup, word: true}
	portRangeType  = &Type{parse: spelt(ParsePortRange), word: true}
	portType       = &Type{parse: spelt(ParsePublishedPort), word: true}
	serverType     = &Type{parse: parseServer, word: true}
	requestType    = &Type{parse: spelt(ParseRequestRule), word: true}
	headerType     = &Type{parse: parseHeader}
	revealType     = &Type{parse: parseReveal}
	repositoryType = &Type{parse: parseRepository, word: true}
	protectionType = &Type{parse: parseProtection, word: true}
	switchType     = &Type{parse: parseSwitch}

	cpusType     = numberType(ParseCPUs)
	sizeType     = numberType(ParseSize)
	spaceType    = numberType(ParseSpace)
	durationType = numberType(ParseDuration)

	variableType   = &Type{parse: matching(`^[A-Za-z_][A-Za-z0-9_]*$`, "a variable's name"), word: true}
	secretNameType = &Type{parse: matching(`^(\*|[A-Za-z_]([A-Za-z0-9_]{0,43}[A-Za-z0-9])?)$`, "a variable's name of up to 45 characters, which ends in a letter or digit")}
	imageType      = &Type{parse: matching(`^[A-Za-z0-9][A-Za-z0-9._:/@+-]{0,511}$`, "an image reference")}
	textType       = &Type{parse: func(s string) (string, error) { return s, nil }, verbatim: true}
	scriptType     = &Type{parse: matching(`\S`, "a command")}
	programType    = &Type{parse: parseProgram}

	pathType        = &Type{parse: parsePath, hostPath: true}
	sourceType      = &Type{parse: parsePath, hostPath: true}
	destinationType = &Type{parse: parseDestination}
	patternType     = &Type{parse: spelt(ParsePattern), hostPath: true, glob: true}
	deviceType      = &Type{parse: parseDevice, hostPath: true, glob: true}
	socketType      = &Type{parse: parseSocket, hostPath: true}
)

// canonical checks a value, and returns its one spelling.
func (t *Type) canonical(value string) (string, error) {
	if !utf8.ValidString(value) || strings.ContainsRune(value, 0) {
		return "", errors.New("the text is not UTF-8, or holds a NUL")
	}
	return t.parse(value)
}

// items returns the values that one string holds.
func (t *Type) items(text string) []string {
	words := splitList(text)
	switch {
	case t.verbatim:
		return []string{text}
	case t.word && len(words) > 0:
		return words
	}
	return []string{strings.TrimSpace(text)}
}

func spelt[T any](parse func(string) (T, error)) func(string) (string, error) {
	return func(s string) (string, error) {
		value, err := parse(s)
		return fmt.Sprint(value), err
	}
}

func numberType[T ~int | ~int64](parse func(string) (T, error)) *Type {
	return &Type{parse: spelt(parse), amount: func(s string) int64 {
		n, _ := parse(s) // 0 until it has been expanded
		return int64(n)
	}}
}

func matching(pattern, what string) func(string) (string, error) {
	// Every helper of a sandbox loads this package, and none of them needs these.
	syntax := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
	return func(s string) (string, error) {
		if !syntax().MatchString(s) {
			return "", fmt.Errorf("%.100q is not %s", s, what)
		}
		return s, nil
	}
}

// ParseBool parses true or false.
func ParseBool(s string) (bool, error) {
	value, err := strconv.ParseBool(s)
	if err != nil {
		return false, fmt.Errorf("%.40q is not true or false", s)
	}
	return value, nil
}

func parseSwitch(s string) (string, error) {
	value, err := ParseBool(s)
	return strconv.FormatBool(value), err
}

func parseClass(s string) (Class, error) {
	if class := Class(strings.ToLower(s)); class == Public || class == Private || class == Host {
		return class, nil
	}
	return "", fmt.Errorf("%.40q is not none, public, private or host", s)
}

func parseClassOrNone(s string) (string, error) {
	if strings.EqualFold(s, noNetwork) {
		return noNetwork, nil
	}
	return spelt(parseClass)(s)
}

func parseRuleOrGroup(s string) (string, error) {
	if name, ok := strings.CutPrefix(s, "@"); ok {
		name, err := parseGroupName(name)
		return "@" + name, err
	}
	return spelt(ParseRule)(s)
}

func parseServer(s string) (string, error) {
	if addr, err := netip.ParseAddr(s); err == nil {
		s = netip.AddrPortFrom(addr, 53).String()
	}
	r, err := parseRule(s)
	if err != nil || r.port <= 0 || r.kind != exactName && !r.prefix.IsSingleIP() {
		return "", fmt.Errorf("%.300q is not an address or HOST:PORT", s)
	}
	return r.String(), nil
}

// Bounds on a path or pattern. The first is Linux's PATH_MAX.
const (
	maxPathBytes = 4096
	maxPathParts = 128
)

func checkPathSize(s string) error {
	if len(s) > maxPathBytes || strings.Count(s, "/") > maxPathParts {
		return fmt.Errorf("%.100q... has more than %d bytes or %d parts", s, maxPathBytes, maxPathParts)
	}
	return nil
}

func parsePath(s string) (string, error) {
	if !path.IsAbs(s) {
		return "", fmt.Errorf("%.300q is not an absolute path", s)
	}
	return path.Clean(s), checkPathSize(s)
}

func parseDestination(s string) (string, error) {
	clean, err := parsePath(s)
	if clean == "/" {
		return "", errors.New("nothing can be mounted over the container's root")
	}
	return clean, err
}

func parseProgram(s string) (string, error) {
	switch {
	case s == "":
		return "", errors.New("a program's name is empty")
	case strings.Contains(s, "/"):
		return parsePath(s)
	}
	return s, nil
}

func parseDevice(s string) (string, error) {
	pattern, err := spelt(ParsePattern)(s)
	if err == nil && (!strings.HasPrefix(pattern, "/dev/") || strings.Contains(pattern, "**")) {
		return "", fmt.Errorf("%.300q is not a path in /dev, or a glob of them without **", s)
	}
	return pattern, err
}

func parseSocket(s string) (string, error) {
	if kind := strings.ToLower(s); slices.Contains(SocketKinds, kind) {
		return kind, nil
	}
	if clean, err := parsePath(s); err == nil {
		return clean, nil
	}
	return "", fmt.Errorf("%.300q is not a path, or one of %s", s, strings.Join(SocketKinds, ", "))
}
