package credentials

import (
	"cmp"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy/lazy"
)

// span is the place of a credential in a file's text.
type span struct {
	start, end int
	// name is that of the variable or the setting that holds it. server is the scheme and host of the URL that it is in, if any.
	name, server string
	// quote surrounds a variable's whole value.
	quote     string
	commented bool
	// A blank span is left out, where another gets a placeholder. An empty one is a place into which such a span can go back.
	blank bool
	// context is what surrounds a blank span, by which its place is found again.
	context string
}

// field is a variable's value, without its quotes.
type field struct {
	name       string
	start, end int
	quote      string
	commented  bool
}

// unnamed is the name of a credential that is in no variable.
const unnamed = "(unnamed)"

// scan returns the spans of a text in order. They do not overlap.
func scan(format Format, text string) []span {
	s := scanner{text: text}
	switch format {
	case Env, Settings:
		s.scanFields(lineFields(text))
	case JSON:
		s.scanFields(jsonFields(text))
	case GitConfig:
		s.scanGitConfig()
	case GitLog:
		s.scanGitLog()
	default:
	}
	slices.SortStableFunc(s.spans, func(a, b span) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(b.end, a.end)) })
	var spans []span
	for _, next := range s.spans {
		if last := len(spans) - 1; last >= 0 && next.start < spans[last].end {
			spans[last].end = max(spans[last].end, next.end)
		} else {
			spans = append(spans, next)
		}
	}
	return spans
}

type scanner struct {
	text  string
	spans []span
}

var (
	authScheme = lazy.Regexp(`(?i)^(bearer|basic|token) +`)
	// bareUserinfo starts a proxy's address or a Go DSN.
	bareUserinfo = lazy.Regexp(`^[\w.-]+:([^\s/]\S*)@([\w.(\[-]+)`)
)

func (s *scanner) scanFields(fields []field) {
	done := 0
	for _, f := range fields {
		s.scanInside(field{name: unnamed, start: done, end: f.start, commented: true})
		s.scanField(f)
		done = f.end
	}
	s.scanInside(field{name: unnamed, start: done, end: len(s.text), commented: true})
}

func (s *scanner) scanField(f field) {
	if scheme := authScheme().FindString(s.text[f.start:f.end]); scheme != "" {
		f.start, f.quote = f.start+len(scheme), ""
	}
	value := s.text[f.start:f.end]
	isProse := f.commented && f.quote == "" && strings.ContainsAny(value, " \t") && !privateKeyBlock().MatchString(value)
	if !isProse && !plainURL().MatchString(value) && isSecretValue(f.name, value) {
		s.spans = append(s.spans, span{start: f.start, end: f.end, name: f.name, quote: f.quote, commented: f.commented})
		return
	}
	if m := bareUserinfo().FindStringSubmatchIndex(value); m != nil && couldBeSecret(value[m[2]:m[3]]) {
		s.spans = append(s.spans, span{start: f.start + m[2], end: f.start + m[3], name: f.name, server: value[m[4]:m[5]], commented: f.commented})
	}
	s.scanInside(f)
}

var (
	plainURL  = lazy.Regexp(`^https?://[\w.:-]+(/[a-z0-9./_-]{0,30})?$`)
	tokenWord = lazy.Regexp(`(?:eyJ|SG\.|ya29\.|hv[sb]\.|dp\.[sp]t\.|gl[a-z]{2,5}-)[\w.-]{16,}[\w-]|[\w-]{20,}`)
	// innerName comes before a value in a query, a connection string, a command line, a header or embedded JSON.
	innerName  = lazy.Regexp(`([A-Za-z_][\w-]*)(?:=["']?|\\?"\s*:\s*\\?")|--([\w-]+)(?:",\s*"| +)|(?i:(authorization): *(?:bearer|basic|token) +)`)
	plainWord  = lazy.Regexp(`^[A-Za-z]{1,15}[.,]?$`)
	innerValue = lazy.Regexp(`^[^\s"'&;\\]+`)
)

// scanInside finds the credentials that are only a part of a value, or of a comment.
func (s *scanner) scanInside(f field) {
	text := s.text[f.start:f.end]
	urls := findURLs(text)
	add := func(start, end int) {
		found := span{start: f.start + start, end: f.start + end, name: f.name, commented: f.commented}
		if i, _ := slices.BinarySearchFunc(urls, start, func(u address, at int) int { return cmp.Compare(u.end, at+1) }); i < len(urls) && urls[i].start <= start {
			found.server = urls[i].server
		}
		if couldBeSecret(text[start:end]) {
			s.spans = append(s.spans, found)
		}
	}
	for _, u := range urls {
		if start, ok := u.secretStart(text); ok {
			add(start, u.host-1)
		}
	}
	for _, m := range privateKeyBlock().FindAllStringIndex(text, -1) {
		add(m[0], m[1])
	}
	findNamedValues(text, add)
	// A URL's name says nothing of the key in its path. Elsewhere in a comment, hexadecimal is a commit or a checksum.
	byShape := !isPublicName(f.name) && (len(urls) > 0 || !isOpenName(f.name))
	for _, m := range tokenWord().FindAllStringIndex(text, -1) {
		word := text[m[0]:m[1]]
		isHost := strings.HasPrefix(text[m[1]:], ".") && len(urls) > 0
		if hasTokenPrefix(word) || byShape && !isHost && (looksRandom(word) || f.name != unnamed && hexToken().MatchString(word)) {
			add(m[0], m[1])
		}
	}
}

// findNamedValues calls add for each value that follows the name of a secret.
func findNamedValues(text string, add func(start, end int)) {
	done := 0
	for _, m := range innerName().FindAllStringSubmatchIndex(text, -1) {
		if name := text[max(m[2], m[4], m[6]):max(m[3], m[5], m[7])]; m[1] >= done && isSecretName(name) && !authScheme().MatchString(text[m[1]:]) {
			done = m[1] + len(innerValue().FindString(text[m[1]:]))
			// What follows an option can be a variable, another option, or the next word of a sentence.
			if value := text[m[1]:done]; strings.IndexAny(value, "$-") != 0 && (m[4] < 0 || !plainWord().MatchString(value)) {
				add(m[1], done)
			}
		}
	}
}

// address is a URL in a text. Its user information runs from user to host, with the @.
type address struct {
	start, user, host, end int
	server                 string
}

var (
	urlStart = lazy.Regexp(`[A-Za-z][A-Za-z0-9+]*://`)
	// hostThenPath is a URL with no user information, in which any @ belongs to the path.
	hostThenPath = lazy.Regexp(`^(?:[^/:@]*|\[[^/@]*\])(?::\d*)?/`)
)

// findURLs accepts passwords with an unescaped @, / or #, as many programs do.
func findURLs(text string) (urls []address) {
	if !strings.Contains(text, "://") {
		return nil
	}
	starts := urlStart().FindAllStringIndex(text, -1)
	for i, m := range starts {
		rest := text[m[1]:]
		if i+1 < len(starts) {
			rest = text[m[1]:starts[i+1][0]]
		}
		rest = before(rest, " \t\r\n\"")
		u := address{start: m[0], user: m[1], host: m[1], end: m[1] + len(rest)}
		if first := strings.IndexByte(rest, '@'); first >= 0 && !hostThenPath().MatchString(rest) {
			u.host += first + strings.LastIndexByte(before(rest[first:], "/?"), '@') + 1
		}
		u.server = strings.ToLower(text[u.start:u.user] + before(text[u.host:u.end], "/?#"))
		urls = append(urls, u)
	}
	return urls
}

// before returns s up to the first of some characters.
func before(s, characters string) string {
	if end := strings.IndexAny(s, characters); end >= 0 {
		return s[:end]
	}
	return s
}

// opaqueUser is longer than people's logins.
var opaqueUser = lazy.Regexp(`^[\w-]{20,}$`)

// secretStart returns where the credential in a URL's user information starts. That is the password, unless the user is a token.
func (u address) secretStart(text string) (int, bool) {
	if u.host == u.user {
		return 0, false
	}
	user, password, _ := strings.Cut(text[u.user:u.host-1], ":")
	if !isPlaceholder(user) && (hasTokenPrefix(user) || looksRandom(user) || opaqueUser().MatchString(user) && strings.ContainsAny(user, "0123456789")) {
		return u.user, true
	}
	return u.user + len(user) + 1, couldBeSecret(password)
}
