package credentials

import (
	"net/url"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy/lazy"

	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// Git's credentials are left out, and get no placeholder. Git would send one in a URL or a header
// in place of the token that the sandbox's credential helper has.

var (
	gitSection = lazy.Regexp(`^\x{feff}?[ \t]*[#;]*[ \t]*\[([A-Za-z0-9.-]+)(?:[ \t]+"((?:[^"\\]|\\.)*)")?\]`)
	gitKey     = lazy.Regexp(`^[ \t]*([#;]+[ \t]*)?([A-Za-z][A-Za-z0-9-]*)[ \t]*=[ \t]*`)
	userinfo   = lazy.Regexp(`://.*@`)
)

const extraHeader = "extraheader"

func (s *scanner) scanGitConfig() {
	section := ""
	for at, end := 0, 0; at < len(s.text); at = end + 1 {
		end = lineEnd(s.text, at)
		if m := gitSection().FindStringSubmatch(s.text[at:end]); m != nil {
			section = strings.TrimSuffix(strings.ToLower(m[1])+"."+userinfo().ReplaceAllString(m[2], "://"), ".")
			s.blankUserinfo(section, at, at+len(m[0]))
			at += len(m[0])
		}
		m := gitKey().FindStringSubmatch(s.text[at:end])
		if m == nil {
			s.scanGitValue(field{name: unnamed, start: at, end: end, commented: true}, "")
			continue
		}
		key := strings.ToLower(m[2])
		f := field{name: section + "." + key, start: at + len(m[0]), commented: m[1] != ""}
		for strings.HasSuffix(s.text[f.start:end], `\`) && end < len(s.text) {
			end = lineEnd(s.text, len(s.text)-len(strings.TrimLeft(s.text[end:], "\r\n")))
		}
		f.end = f.start + len(strings.TrimRight(s.text[f.start:end], " \t"))
		s.scanGitValue(f, key)
	}
}

func (s *scanner) scanGitValue(f field, key string) {
	value := s.text[f.start:f.end]
	switch {
	case key == extraHeader:
		s.spans = append(s.spans, span{start: f.start, end: f.end, name: f.name, blank: true})
	case isSecretName(key) && couldBeSecret(value):
		s.spans = append(s.spans, span{start: f.start, end: f.end, name: f.name, commented: f.commented})
	case strings.Contains(value, "://"):
		s.blankUserinfo(f.name, f.start, f.end)
		s.scanGitText(f)
	case key == "proxy":
		s.scanField(f)
	default:
		s.scanGitText(f)
	}
}

// scanGitText goes by names and prefixes alone, since branches and repositories can look random.
func (s *scanner) scanGitText(f field) {
	inner := scanner{text: s.text}
	inner.scanInside(field{name: publicWords[0], start: f.start, end: f.end})
	for _, found := range inner.spans {
		found.name, found.commented = f.name, f.commented
		s.spans = append(s.spans, found)
	}
}

// blankUserinfo adds a span for each URL that has a credential, and an empty one for each that has no user.
func (s *scanner) blankUserinfo(name string, start, end int) {
	text := s.text[start:end]
	for _, u := range findURLs(text) {
		if _, ok := u.secretStart(text); ok || u.user == u.host {
			s.spans = append(s.spans, span{start: start + u.user, end: start + u.host, name: name, server: u.server, blank: true, context: text[u.host:u.end]})
		}
	}
}

func (s *scanner) scanGitLog() {
	at := 0
	for line := range strings.Lines(s.text) {
		if first := len(s.spans); strings.Contains(line, "://") {
			s.blankUserinfo("URL", at, at+len(line))
			for i := first; i < len(s.spans); i++ {
				// The commits and the time tell the line from others.
				s.spans[i].context = before(line, "\t") + s.spans[i].context
			}
		}
		at += len(line)
	}
}

// checkGitConfig fails if git would send one of the hidden values anywhere that it did not before. It reads
// both configs as git does, because quotes and continued lines can make a URL's host differ from what it seems.
func checkGitConfig(old, edited string, hidden []string) error {
	before, _ := writeback.ConfigSettings(old) // git uses no setting after a mistake
	after, err := writeback.ConfigSettings(edited)
	if err != nil {
		return err
	}
	headerForAll := slices.ContainsFunc(before, func(s writeback.ConfigSetting) bool { return s.Key == "http."+extraHeader && s.Value != "" })
	for _, s := range after {
		if slices.Contains(before, s) {
			continue
		}
		hasSecret := containsAny(s.Key+" "+s.Value, hidden)
		isAddress := strings.Contains(s.Value, ":") && containsAny(lastPart(s.Key), []string{"url", "remote", "pushdefault"})
		if !hasSecret && (!headerForAll || !isAddress) {
			continue
		}
		if containsAny(s.Key, hidden) || !isAddress || !slices.ContainsFunc(before, func(o writeback.ConfigSetting) bool { return sameServer(o.Value, s.Value, hidden) }) {
			return errRedirected
		}
	}
	return nil
}

func lastPart(key string) string { return key[strings.LastIndex(key, ".")+1:] }

var gitURL = lazy.Regexp(`^(https?://(?:[^/\\?#\s]*@)?[\w.:\[\]-]+)(/[\w./~%+-]*)?$`)

// sameServer reports whether two URLs differ only in their paths, and the second has no credential in its path.
func sameServer(a, b string, hidden []string) bool {
	first, second := gitURL().FindStringSubmatch(a), gitURL().FindStringSubmatch(b)
	_, err := url.Parse(b)
	return err == nil && first != nil && second != nil && first[1] == second[1] && !containsAny(second[2], hidden)
}
