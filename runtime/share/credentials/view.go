package credentials

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// View is what the guest gets of one of the host's files.
type View struct {
	// Text is what the guest reads, unless Denied is set. That says what the file is, such as "a private key".
	Text, Denied string

	rule Rule
	// real is the host's text, and hidden the credentials in it that Text lacks.
	real   string
	hidden []secret
}

// secret is a credential in a text.
type secret struct {
	span
	value, placeholder string
	// ordinal counts those before it that have its name.
	ordinal int
}

// Hides reports whether the guest lacks any of the file.
func (v View) Hides() bool { return v.Denied != "" || len(v.hidden) > 0 }

// IsPrecious reports whether the user would lose a credential with the file.
func (v View) IsPrecious() bool {
	return v.Hides() && v.rule.Format != GitLog && v.rule.Writes != AtCreation
}

// Names returns those of the variables and settings whose values are hidden.
func (v View) Names() []string { return namesOf(v.hidden) }

func namesOf(secrets []secret) (names []string) {
	for _, s := range secrets {
		names = append(names, s.name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Oversized returns the view of a file that is larger than its rule's MaxSize, given its first bytes. Unless it
// is denied, the guest reads the file itself. A Keynote presentation is a large .key, and a bundle in PEM may end in a key.
func Oversized(rule Rule, head string) View {
	if rule.Format == Suspect && (rule != keyRule || !strings.Contains(head, "-----BEGIN ")) {
		return View{rule: rule}
	}
	return View{rule: rule, Denied: "too large to search for credentials"}
}

// newView hides every credential in a text that isShown is false for.
func newView(rule Rule, text string, isShown func(secret) bool) View {
	v := View{rule: rule, real: text}
	switch {
	case int64(len(text)) < rule.MinSize:
	case int64(len(text)) > rule.MaxSize:
		v.Denied = Oversized(rule, text[:min(len(text), SniffBytes)]).Denied
	case rule.Format == Store:
		v.Denied = "a credential store"
	case rule.Format == Suspect:
		v.Denied = wholeCredential(rule, text)
	case rule.Format != GitLog && strings.Contains(text, "\x00"):
		v.Denied = "not UTF-8 text, and so cannot be searched for credentials"
	default:
		v.hidden = slices.DeleteFunc(secretsIn(rule.Format, text), isShown)
	}
	if v.Denied == "" {
		v.Text = mask(text, v.hidden)
	}
	return v
}

func mask(text string, secrets []secret) string {
	if len(secrets) == 0 {
		return text
	}
	var masked strings.Builder
	done := 0
	for _, s := range secrets {
		masked.WriteString(text[done:s.start] + s.placeholder)
		done = s.end
	}
	return masked.String() + text[done:]
}

// secretsIn gives different values of one name different placeholders. The value
// that a program would use, which is the last that is no comment, gets the name's own.
func secretsIn(format Format, text string) (secrets []secret) {
	counts, inUse := map[string]int{}, map[string]secret{}
	for _, found := range scan(format, text) {
		if s := (secret{span: found, value: text[found.start:found.end], ordinal: counts[found.name]}); s.value != "" {
			if last, ok := inUse[s.name]; !ok || last.commented || !s.commented {
				inUse[s.name] = s
			}
			secrets = append(secrets, s)
			counts[s.name]++
		}
	}
	// npm's setting is no variable's name, so the first stands for the secret that such a token usually is.
	npm := slices.IndexFunc(secrets, func(s secret) bool { return isNPMToken(s.name) && s.ordinal == inUse[s.name].ordinal })
	_, taken := inUse[npmSecret]
	for i, s := range secrets {
		switch {
		case s.blank:
		case i == npm && !taken:
			secrets[i].placeholder = policy.Placeholder(npmSecret, s.value)
		case s.ordinal == inUse[s.name].ordinal:
			secrets[i].placeholder = policy.Placeholder(s.name, s.value)
		default:
			secrets[i].placeholder = policy.Placeholder(fmt.Sprintf("%s#%d", s.name, s.ordinal), s.value)
		}
	}
	return secrets
}

const npmSecret = "NPM_TOKEN"

func isNPMToken(setting string) bool {
	return strings.HasSuffix(setting, "_authToken") || strings.HasSuffix(setting, "npmAuthToken")
}

// Marks are digests of what a guest wrote itself in a file, and may therefore read back.
// They are kept in the file's extended attribute [MarksAttribute], which no guest can read or set.
type Marks []byte

// MarksAttribute has the format's version in its name.
const MarksAttribute = "user.agentvm.written.v1"

const (
	markBytes = 12
	// MaxMarksBytes fits the one block that ext4 has for a file's attributes.
	MaxMarksBytes = 256 * markBytes
)

func markOf(text string) []byte {
	sum := sha256.Sum256([]byte(text))
	return sum[:markBytes]
}

func fileMark(text string) []byte { return markOf("file\x00" + text) }

// mark includes the ordinal, so that a guest cannot test guesses by writing them beside the user's value.
func (s secret) mark() []byte {
	return markOf(fmt.Sprintf("value\x00%s\x00%d\x00%s", s.name, s.ordinal, s.value))
}

func (m Marks) has(mark []byte) bool {
	for next := range slices.Chunk(m, markBytes) {
		if bytes.Equal(next, mark) {
			return true
		}
	}
	return false
}
