package policy

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// RequestRule is one entry of http_grant, http_allow or http_deny.
type RequestRule struct {
	// methods is empty for all.
	methods []string
	host    Rule
	// path is a [Pattern], or empty for all.
	path string
}

// WebSocket stands for the method of a request that opens one. It is no GET,
// because the client can write through it.
const WebSocket = "WEBSOCKET"

var methods = []string{
	"GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE", "QUERY", WebSocket,
	"PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT",
}

// ParseRequestRule parses METHODS:HOST[:PORT][/PATH], where METHODS is * or a list joined by +.
func ParseRequestRule(s string) (RequestRule, error) {
	r, err := parseRequestRule(s)
	if err != nil {
		return RequestRule{}, fmt.Errorf("request rule %.300q: %w", s, err)
	}
	return r, nil
}

func parseRequestRule(s string) (r RequestRule, err error) {
	verbs, rest, ok := strings.Cut(s, ":")
	if !ok || strings.Contains(s, "://") {
		return r, errors.New("write METHODS:HOST/PATH without spaces, as in GET+HEAD:api.example/v1")
	}
	if verbs != "*" {
		r.methods = slices.Compact(slices.Sorted(strings.SplitSeq(strings.ToUpper(verbs), "+")))
	}
	for _, method := range r.methods {
		if !slices.Contains(methods, method) {
			return r, fmt.Errorf("%.40q is not *, or one of %s", method, strings.Join(methods, ", "))
		}
	}
	host, path, _ := strings.Cut(rest, "/")
	if r.host, err = parseRule(host); err != nil || path == "" {
		return r, err
	}
	if strings.ContainsAny(path, "?#%;") {
		return r, errors.New("a path is matched decoded, and without its query or parameters, so it holds none of ?#%;")
	}
	pattern, err := ParsePattern("/" + path)
	if slices.Contains(strings.Split(path, "/"), "..") {
		err = errors.New("no .. may be in a path")
	}
	// A pattern that starts with ** is written without its slash.
	r.path = strings.TrimSuffix("/"+strings.TrimPrefix(pattern.String(), "/"), "/")
	return r, err
}

// String returns the form that [ParseRequestRule] reads back.
func (r RequestRule) String() string {
	verbs, host := strings.Join(r.methods, "+"), r.host.String()
	if verbs == "" {
		verbs = "*"
	}
	return verbs + ":" + host + r.path
}

// Host returns the part that says which hosts r is for.
func (r RequestRule) Host() Rule { return r.host }

// MarshalText implements [encoding.TextMarshaler].
func (r RequestRule) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (r *RequestRule) UnmarshalText(text []byte) (err error) {
	*r, err = ParseRequestRule(string(text))
	return err
}

// requestSet holds request rules by their hosts.
type requestSet []hostRequests

type hostRequests struct {
	hosts Hosts
	// paths holds, for each method and for *, settings whose Written is a rule.
	paths map[string]*PathSet
}

// newRequestSet indexes rules. fold is applied to each path.
func newRequestSet(rules []RequestRule, fold func(string) string) (set requestSet) {
	byHost, order := map[Rule]map[string]Settings{}, []Rule{}
	for _, r := range rules {
		if byHost[r.host] == nil {
			byHost[r.host], order = map[string]Settings{}, append(order, r.host)
		}
		verbs := r.methods
		if len(verbs) == 0 {
			verbs = []string{"*"}
		}
		for _, method := range verbs {
			byHost[r.host][method] = append(byHost[r.host][method], Setting{Value: urlRoot + fold(r.path), Written: r.String()})
		}
	}
	for _, host := range order {
		// Whoever limits a host to some requests does not mean to leave its other ports open.
		entry := hostRequests{Hosts{newRuleSet([]Rule{host}, []rulePort{everyPort})}, map[string]*PathSet{}}
		for method, patterns := range byHost[host] {
			entry.paths[method] = NewPathSet(patterns)
		}
		set = append(set, entry)
	}
	return set
}

// grantSet holds the rules of http_grant. They ignore case, and a path that ends in $ covers nothing below it.
type grantSet struct{ prefixes, exact requestSet }

// pathEnd is a last part that no request's path has, since it would count as encoded twice.
const pathEnd = "/%2e"

func newGrantSet(rules []RequestRule) grantSet {
	var prefixes, exact []RequestRule
	for _, r := range rules {
		if strings.HasSuffix(r.path, "$") {
			exact = append(exact, r)
		} else {
			prefixes = append(prefixes, r)
		}
	}
	return grantSet{
		prefixes: newRequestSet(prefixes, FoldPath),
		exact:    newRequestSet(exact, func(path string) string { return FoldPath(strings.TrimSuffix(path, "$")) + pathEnd }),
	}
}

func (s grantSet) covers(d Destination) bool { return s.prefixes.covers(d) || s.exact.covers(d) }

func (s grantSet) find(d Destination, method, path string) (rule string, ok bool) {
	if rule, ok = s.exact.find(d, method, FoldPath(path)+pathEnd); ok {
		return rule, true
	}
	return s.prefixes.find(d, method, FoldPath(path))
}

// urlRoot goes before paths and patterns alike, so that neither is ever empty.
const urlRoot = "/url"

func (s requestSet) covers(d Destination) bool {
	return slices.ContainsFunc(s, func(h hostRequests) bool { return h.hosts.Cover(d) })
}

func (s requestSet) find(d Destination, method, path string) (rule string, ok bool) {
	for _, h := range s {
		for _, paths := range []*PathSet{h.paths[method], h.paths["*"]} {
			if paths == nil || !h.hosts.Cover(d) {
				continue
			}
			if found, ok := paths.Find("/", urlRoot+path); ok {
				return found.Written, true
			}
		}
	}
	return "", false
}

// readings returns the ways in which servers take a path as it was sent: with an
// encoded slash as part of a name, and as a separator. The second also has \ as one, and drops ;parameters.
func readings(escaped string) (strict, lenient string, err error) {
	if !strings.HasPrefix(escaped, "/") {
		return "", "", errors.New("its path does not start with /")
	}
	for segment := range strings.FieldsFuncSeq(escaped, func(r rune) bool { return r == '/' }) {
		name, err := url.PathUnescape(segment)
		if twice, _ := url.PathUnescape(name); err != nil || twice != "" && twice != name || strings.ContainsFunc(name, func(r rune) bool { return r < ' ' }) {
			return "", "", errors.New("its path is encoded twice, or holds a control character")
		}
		strict += "/" + strings.ReplaceAll(name, "/", "%2F")
		for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' || r == '\\' }) {
			if part, _, _ = strings.Cut(part, ";"); part == "." || part == ".." {
				return "", "", errors.New("its path has . or .. in it")
			} else if part != "" {
				lenient += "/" + part
			}
		}
		if checkPathSize(strict) != nil || checkPathSize(lenient) != nil {
			return "", "", fmt.Errorf("its path has more than %d bytes or %d parts", maxPathBytes, maxPathParts)
		}
	}
	return strict, lenient, nil
}

// HasRequestRules reports whether [Egress.JudgeRequest] can refuse anything at d.
func (e *Egress) HasRequestRules(d Destination) bool {
	return e.onlyGranted(d) || e.allowRequests.covers(d) || e.denyRequests.covers(d) || e.ceiling != nil && e.ceiling.HasRequestRules(d)
}

// OnlyGranted reports whether http_grant is all that opens d. Such a host takes no credential but the sandbox's own.
func (e *Egress) OnlyGranted(d Destination) bool {
	return e.onlyGranted(d) || e.ceiling != nil && e.ceiling.onlyGranted(d)
}

func (e *Egress) onlyGranted(d Destination) bool {
	return e.granted.covers(d) && !e.open.Judge(d).Allowed
}

// JudgeRequest decides on a request to a destination that is allowed. path is as it
// was sent, without the query. By is empty if no request rule decided.
func (e *Egress) JudgeRequest(d Destination, method, path string) Verdict {
	return e.underCeiling(func(e *Egress) Verdict { return e.judgeRequest(d, method, path) })
}

func (e *Egress) judgeRequest(d Destination, method, path string) Verdict {
	listed, onlyGranted := e.allowRequests.covers(d), e.onlyGranted(d)
	if !listed && !e.denyRequests.covers(d) {
		if !onlyGranted {
			return Verdict{Allowed: true}
		}
		// A grant for the whole host holds however a path is read. apt asks a flat repository for /./Packages.
		if rule, ok := e.granted.prefixes.find(d, method, ""); ok && strings.HasPrefix(path, "/") {
			return Verdict{Allowed: true, Reason: "allowed by " + rule, By: rule}
		}
	}
	strict, lenient, err := readings(path)
	if err != nil {
		return Verdict{Reason: "the host has request rules, and " + err.Error()}
	}
	// Many servers ignore case, and one without WebSockets sees a GET.
	for _, method := range []string{strings.ToUpper(method), strings.Replace(method, WebSocket, "GET", 1)} {
		for _, path := range []string{strict, lenient} {
			if rule, ok := e.denyRequests.find(d, method, strings.ToLower(path)); ok {
				return Verdict{Denied: true, Reason: "denied by " + rule, By: rule}
			}
		}
	}
	verdict := Verdict{Allowed: true}
	if onlyGranted {
		verdict = allowBoth(e.granted.find, d, method, strict, lenient)
		if !verdict.Allowed {
			verdict.Reason = ungranted(d, strict)
		}
	}
	if listed && verdict.Allowed {
		verdict = allowBoth(e.allowRequests.find, d, method, strict, lenient)
		if !verdict.Allowed {
			verdict.Reason = "the host has http_allow rules, and none is for this request"
		}
	}
	return verdict
}

// allowBoth returns the verdict of an allow-list, which must cover both readings of a path. A refusal has no reason yet.
func allowBoth(find func(d Destination, method, path string) (string, bool), d Destination, method, strict, lenient string) Verdict {
	rule, ok := find(d, method, strict)
	if _, too := find(d, method, lenient); !ok || !too {
		return Verdict{}
	}
	return Verdict{Allowed: true, Reason: "allowed by " + rule, By: rule}
}
