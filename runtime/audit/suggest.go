package audit

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/printable"
)

// Suggestion is the smallest network policy that would have allowed some records.
type Suggestion struct {
	Egress []Grant `json:"egress_allow"`
	// Secrets holds, by name, the destinations that each was sent to.
	Secrets map[string][]string `json:"secrets"`
	// Files are what would have let changes to files through. Each is for a person to decide on.
	Files []string `json:"filesystem"`
	// Refusals are those that no egress rule would end.
	Refusals []string `json:"refusals"`
}

// Grant is an egress rule. One with a Risk is for a person to decide on.
type Grant struct {
	Rule string `json:"rule"`
	Risk string `json:"risk,omitempty"`
	// Blocked is set if the run did not have it.
	Blocked bool `json:"blocked,omitempty"`
}

// Suggest works from records, whose destinations a hostile guest may have chosen.
func Suggest(records []Record) Suggestion {
	s := Suggestion{Egress: []Grant{}, Secrets: map[string][]string{}}
	grants, refusals, secrets := map[string]Grant{}, map[string]bool{}, map[string]map[string]bool{}
	files := map[string]bool{}
	for _, r := range records {
		rule := r.Grant()
		switch {
		case r.Verdict == Hidden, r.Protocol == File && r.Verdict == Allowed: // these stopped nothing
		case r.Protocol == File:
			files[adviceOn(r.Decision)] = true
		case rule == "", r.Protocol == DNS && (r.Verdict != Blocked || strings.HasSuffix(rule, ".arpa")):
			// A lookup that passed is followed by its connections.
		case r.Verdict == Blocked && !r.Grantable && (r.Rule == "" || r.Request != "") && r.Protocol != DNS:
			refusals[r.Explain()] = true
		default:
			g := grants[rule]
			grants[rule] = Grant{rule, cmp.Or(g.Risk, riskOf(r.Decision)), g.Blocked || r.Verdict == Blocked}
			for name := range strings.FieldsFuncSeq(r.Secret, func(r rune) bool { return r == ',' }) {
				if _, err := policy.ParseSecretName(name); err == nil {
					secrets[name] = put(secrets[name], rule)
				}
			}
		}
	}
	s.Files = append([]string{}, slices.Sorted(maps.Keys(files))...)
	for name, hosts := range secrets {
		s.Secrets[name] = slices.Sorted(maps.Keys(hosts))
	}
	s.Egress, s.Refusals = append(s.Egress, merge(grants)...), append([]string{}, slices.Sorted(maps.Keys(refusals))...)
	return s
}

// adviceOn returns a line of [filesystem], or says which to take out.
func adviceOn(d Decision) string {
	switch {
	case d.Rule == policy.KeyHideCredentials.Path:
		return fmt.Sprintf("reveal = [%q] # risky: the sandbox could read, change and remove the credentials in it", policy.QuotePattern(d.Destination))
	case d.Rule == policy.KeyUndo.Path:
		return "more room for undo, since " + d.Reason
	case d.Verdict == Held && slices.Contains(policy.ProtectionNames(), d.Rule):
		return fmt.Sprintf("lift = [%q] # risky: your machine runs those files; `agentvm review` applies one change", d.Rule)
	case d.Verdict == Held:
		return fmt.Sprintf("without hold = [%q] # or apply its changes with `agentvm review`", d.Rule)
	case strings.HasPrefix(d.Reason, "denied"):
		return fmt.Sprintf("without deny = [%q] # risky: the sandbox tried to %s what it covers", d.Rule, d.Request)
	case strings.HasPrefix(d.Reason, "protected"):
		return fmt.Sprintf("without protect = [%q] # risky: the sandbox tried to change what it covers", d.Rule)
	case d.Request == "execute":
		return fmt.Sprintf("execute = [%q]", path.Dir(d.Destination))
	case strings.Contains(d.Reason, "is used up"):
		return "more room, since " + d.Reason
	}
	return d.Explain()
}

func put(set map[string]bool, member string) map[string]bool {
	if set == nil {
		set = map[string]bool{}
	}
	set[member] = true
	return set
}

// maxNamesInSite is more than programs use. Past it the names are likely to be data.
const maxNamesInSite = 20

// merge drops a lookup whose ports are known, and writes ports 80 and 443 as the bare name.
func merge(grants map[string]Grant) (merged []Grant) {
	sites, connected := map[string]map[string]bool{}, map[string]bool{}
	for rule := range grants {
		host, _, hasPort := strings.Cut(rule, ":")
		sites[siteOf(host)], connected[host] = put(sites[siteOf(host)], host), connected[host] || hasPort
	}
	for _, rule := range slices.Sorted(maps.Keys(grants)) {
		g := grants[rule]
		host, port, hasPort := strings.Cut(rule, ":")
		plain, hasPlain := grants[host+":80"]
		secure, hasSecure := grants[host+":443"]
		switch both := hasPlain && hasSecure && plain.Risk+secure.Risk == ""; {
		case !hasPort && connected[host] && !isAddress(host), both && port == "80":
			continue
		case both && port == "443":
			g.Rule, g.Blocked = host, plain.Blocked || secure.Blocked
		}
		if len(sites[siteOf(host)]) > maxNamesInSite {
			g.Risk = cmp.Or(g.Risk, "one of very many names in its domain, which can carry data")
		}
		merged = append(merged, g)
	}
	return merged
}

// maxRefusals is how many are written as comments.
const maxRefusals = 50

// TOML returns s as a policy file, in which the risky grants are comments.
func (s Suggestion) TOML() string {
	var b strings.Builder
	b.WriteString("# The smallest network policy for what was recorded. The sandbox chose these hosts, so read each.\n\n")
	b.WriteString("[network]\nprofile = \"none\"\negress_allow = [\n")
	for _, g := range s.Egress {
		switch {
		case g.Risk != "":
			fmt.Fprintf(&b, "  # %q, # risky: %s\n", g.Rule, printable.Line(g.Risk))
		case g.Blocked:
			fmt.Fprintf(&b, "  %q, # was blocked\n", g.Rule)
		default:
			fmt.Fprintf(&b, "  %q,\n", g.Rule)
		}
	}
	b.WriteString("]\n")
	for i, refusal := range s.Refusals {
		if i == maxRefusals {
			fmt.Fprintf(&b, "# and %d more\n", len(s.Refusals)-i)
			break
		}
		fmt.Fprintf(&b, "# No egress rule would help: %s\n", printable.Line(refusal))
	}
	for i, advice := range s.Files[:min(len(s.Files), maxRefusals)] {
		if i == 0 {
			b.WriteString("\n[filesystem]\n")
		}
		fmt.Fprintf(&b, "# %s\n", printable.Line(advice))
	}
	for _, name := range slices.Sorted(maps.Keys(s.Secrets)) {
		fmt.Fprintf(&b, "\n[secrets.%s]\nhosts = [\"%s\"]\n", name, strings.Join(s.Secrets[name], `", "`))
	}
	return b.String()
}
