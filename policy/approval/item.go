package approval

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/providers"
)

// Item is one setting, as it is shown and remembered.
type Item struct {
	// ID is the same for settings that do the same, numbers apart. It is a digest,
	// because a variable's value may be a secret.
	ID     string `json:"id"`
	Amount int64  `json:"amount,omitempty"`
	// Key and Value are set where a wider item can stand in for this one.
	Key   string `json:"key,omitempty"`
	Value string `json:"value,omitempty"`
	// Text follows "the sandbox will".
	Text string `json:"text"`

	// coveredBy is the id of a grant whose approval counts for this one too, if there is one.
	coveredBy string
}

func digest(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

// Grant returns the item for a setting that widens. A path counts by where it leads.
func Grant(s policy.Setting) Item {
	value := cmp.Or(s.Resolved, s.Value)
	switch {
	case s.Effect() == policy.Limits:
		value = ""
	case redirects(s):
		value = "\x00provider\x00" + value // an approval that did not speak of keys does not count
	case s.Key == policy.KeyEnv && len(s.Variables()) > 0:
		value = "\x00" + s.Written // what is approved is the passing of those variables
	}
	item := Item{ID: digest(s.Key.Path, s.Name, value, strconv.FormatBool(s.ReadOnly)), Amount: s.Amount(), Text: describe(s)}
	if group := s.Group(); group != "" {
		// A bundled group can open a host for some requests alone, and its name opens it for all.
		item.ID, item.coveredBy = digest(item.ID, group), item.ID
	}
	if slices.Contains(comparableKeys, s.Key) && len(s.Variables()) == 0 {
		item.Key, item.Value = s.Key.Path, value
	}
	return item
}

// Restriction returns the item for a setting whose removal would widen.
func Restriction(s policy.Setting) Item {
	item := Grant(s)
	switch {
	case s.Key == policy.KeySecret:
		return Item{ID: digest(s.Key.Path, s.Name), Text: "be kept from seeing the value of " + s.Name}
	case s.Key == policy.KeySecretFile:
		item.Text = fmt.Sprintf("be kept from seeing what is in %q", s.Value)
	case s.Key == policy.KeySecretRepositories:
		return Item{ID: digest(s.Key.Path, s.Name), Text: "be kept to the listed repositories with " + s.Name}
	case s.Key == policy.KeyHTTPAllow:
		rule, _ := policy.ParseRequestRule(s.Value) // it has been checked
		return Item{ID: digest(s.Key.Path, rule.Host().String()), Text: "be kept to the listed requests at " + rule.Host().String()}
	case s.Key == policy.KeyExecute:
		return Item{ID: digest(s.Key.Path), Text: "be kept from running programs in its other mounts"}
	case s.Key.Type.IsHostPath() && len(s.Variables()) > 0:
		item.ID = digest(s.Key.Path, s.Written) // the same from every working directory
	}
	return item
}

// OwnProfile returns the restriction that any choice of a profile is: without
// it, a wider one of the user's could take over.
func OwnProfile() Item {
	return Item{ID: digest(policy.KeyProfile.Path), Text: "have its profile chosen by the project"}
}

var secretName = regexp.MustCompile(`(?i)key|token|secret|passw|credential`)

var urlPassword = regexp.MustCompile(`//[^/?#\\]*@`)

// redirects reports whether a setting decides which host gets the user's keys.
func redirects(s policy.Setting) bool { return s.Key == policy.KeyEnv && providers.Redirects(s.Name) }

// describe quotes whatever the file's author chose freely.
func describe(s policy.Setting) string {
	says := s.Key.Says
	switch {
	case s.Key == policy.KeyNetwork && s.Effect() == policy.Restricts:
		return "have none of the egress that lower layers grant"
	case s.Key == policy.KeyHideCredentials && s.Effect() == policy.Grants:
		return "read every credential in its volumes, such as .env files and private keys"
	case s.Key == policy.KeyUndo && s.Amount() == 0:
		return "change and delete your files for good, with no `agentvm undo`"
	case s.Key.Effect == policy.Grants && s.Effect() == policy.Restricts:
		return "be unable to " + says
	case redirects(s):
		return fmt.Sprintf("have %s set to %q, and so send your API key and your prompts to the provider that this names", s.Name, urlPassword.ReplaceAllString(s.Value, "//...@"))
	}
	if s.ReadOnly {
		says = strings.Replace(says, " and write", "", 1)
	}
	name := s.Name
	if s.Key == policy.KeyMount {
		name = strconv.Quote(name)
	}
	return strings.NewReplacer("VALUE", describeValue(s), "NAME", name).Replace(says)
}

func describeValue(s policy.Setting) string {
	value := s.Value
	switch {
	case len(s.Variables()) > 0 && !s.Key.Type.IsHostPath():
		value = fmt.Sprintf("%q, with the values that those variables have on this machine", s.Written)
	case s.Key == policy.KeyEnv && secretName.MatchString(s.Name):
		value = fmt.Sprintf("a value of %d bytes, which is not shown", len(value))
	case s.Key == policy.KeyEnv, s.Key == policy.KeyStartHook, s.Key.Type.IsHostPath():
		value = strconv.Quote(value)
	case strings.HasPrefix(s.Written, "@"):
		value += " (in " + s.Written + ")"
	case s.Key.Type == policy.KeyEgressAllow.Type && (value == "*" || strings.HasPrefix(value, "*:")):
		value += " (any public host)"
	}
	if s.Resolved != "" && s.Resolved != s.Value {
		value = fmt.Sprintf("%q, where the link %s leads", s.Resolved, value)
	}
	return value
}
