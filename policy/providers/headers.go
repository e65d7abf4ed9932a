package providers

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	"github.com/agentvm/agentvm/policy/lazy"

	"github.com/agentvm/agentvm/policy"
)

var (
	credentialName = lazy.Regexp(`(?i)key|token|auth|secret|cookie|passw|credential|^sig(nature)?$|^code$`)
	// randomWord matches what a generated key is made of, which a name or a date is not.
	randomWord   = lazy.Regexp(`[A-Za-z0-9+/_]{20}|[0-9a-fA-F-]{36}`)
	bearerScheme = lazy.Regexp(`^(?i:bearer) +`)
	notInName    = lazy.Regexp(`[^A-Z0-9]+`)
)

// isCredential reports whether a header or a query parameter seems to hold one.
func isCredential(name, text string) bool {
	return len(text) >= policy.MinSecretBytes && (credentialName().MatchString(name) || randomWord().MatchString(text) || policy.KeyPrefix(text) != "")
}

// maxNameBytes is the length of a secret's name.
const maxNameBytes = 45

// secretName makes one for a credential that the user has not put in a variable.
func secretName(parts ...string) string {
	name := strings.Trim(notInName().ReplaceAllString(strings.ToUpper(strings.Join(parts, "_")), "_"), "_")
	if len(name) > maxNameBytes {
		sum := sha256.Sum256([]byte(name))
		name = fmt.Sprintf("%s_%X", name[:maxNameBytes-9], sum[:4])
	}
	return name
}

// hideHeader returns what the guest gets as a custom header's value. A credential becomes one of the route's keys.
func (r *resolver) hideHeader(to *route, owner string, header value) (string, error) {
	if r.Unisolated || !isCredential(header.name, header.text) {
		return header.text, nil
	}
	canonical, err := to.keyHeader(header.name)
	if err != nil {
		return "", err
	}
	scheme := bearerScheme().FindString(header.text)
	k := key{name: secretName(owner, "header", header.name), header: canonical, literal: header}
	k.literal.text = header.text[len(scheme):]
	switch {
	case policy.IsPlaceholder(k.name, k.literal.text):
		// This terminal has inherited the header from another, and the value with it.
		to.keys = append(to.keys, key{name: k.name, header: k.header})
		return header.text, nil
	case len(k.literal.text) < policy.MinSecretBytes:
		return header.text, nil
	}
	to.keys = append(to.keys, k)
	return scheme + policy.Placeholder(k.name, k.literal.text), nil
}

// keyHeader returns the canonical name of a custom header that is to hold a credential.
func (to *route) keyHeader(name string) (string, error) {
	checked, err := policy.Setting{Key: policy.KeySecretHeader, Name: "KEY"}.With(name)
	if err != nil || strings.EqualFold(name, "Cookie") || strings.Contains(name, "$") {
		return "", to.by.errorf("a sandbox's gateway cannot send a credential in the custom header %.40q; use another header", name)
	}
	return checked[0].Value, nil
}

// headerFromVariable passes on a variable that the agent sends as a custom header, as a secret if it holds a credential.
func (r *resolver) headerFromVariable(to *route, header, variable string) error {
	if !r.supplied(variable) {
		return nil
	}
	if v := r.peek(variable); v.text != "" && !isCredential(header+variable, v.text) {
		r.passCompanions(variable)
		return nil
	}
	canonical, err := to.keyHeader(header)
	to.keys = append(to.keys, key{name: variable, header: canonical})
	return err
}

// headerList is the syntax of a variable that holds custom headers.
type headerList struct {
	variable, owner string
	// separator matches what lies between two headers, in its first group, and joiner is one such.
	separator *regexp.Regexp
	joiner    string
}

var (
	claudeHeaders  = headerList{"ANTHROPIC_CUSTOM_HEADERS", "anthropic", regexp.MustCompile(`(\n)`), "\n"}
	geminiHeaders  = headerList{"GEMINI_CLI_CUSTOM_HEADERS", "gemini", regexp.MustCompile(`(,)\s*[^,:]+:`), ","}
	copilotHeaders = headerList{"COPILOT_PROVIDER_HEADERS", "copilot", regexp.MustCompile(`(\n|\\n)`), "\n"}
)

func (l headerList) split(text string) (entries []string) {
	start := 0
	for _, match := range l.separator.FindAllStringSubmatchIndex(text, -1) {
		entries, start = append(entries, text[start:match[2]]), match[3]
	}
	return append(entries, text[start:])
}

// addWithHeaders adds a route, and gives the guest the user's custom headers for it, followed by more.
func (r *resolver) addWithHeaders(to route, list headerList, more ...string) error {
	given := r.peek(list.variable)
	var entries []string
	for _, entry := range list.split(given.text) {
		name, text, ok := strings.Cut(entry, ":")
		if strings.TrimSpace(entry) == "" {
			continue
		} else if !ok {
			return given.errorf("each header must be written as Name: value")
		}
		name = strings.TrimSpace(name)
		hidden, err := r.hideHeader(&to, list.owner, value{name, strings.TrimSpace(text), given.source})
		if err != nil {
			return err
		}
		entries = append(entries, name+": "+hidden)
	}
	if given.source.Place == "" && !r.Unisolated {
		r.companions[list.variable] = strings.Join(entries, list.joiner)
	}
	if entries = append(entries, more...); len(entries) > 0 {
		r.set(given, list.variable, strings.Join(entries, list.joiner))
	}
	return r.add(to)
}
