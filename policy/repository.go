package policy

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// The two values of secrets.NAME.repositories that name no host.
const (
	// AnyRepository lifts a token's limit.
	AnyRepository = "*"
	// NoRepository limits a token, and adds nothing to its list.
	NoRepository = "none"
)

// Repository is a repository at a forge, or a glob of them. Its path is in lower case, and has no .git.
type Repository struct {
	// host is one name or address, with a port.
	host Rule
	// parts can hold *, for any text within one part, or be **, for one or more parts.
	parts []string
}

// maxRepositoryParts is above the 20 levels of subgroups that GitLab allows.
const maxRepositoryParts = 32

// ParseRepository parses HOST[:PORT]/PATH, or an HTTPS URL. The port is 443 unless given.
func ParseRepository(s string) (Repository, error) {
	r, err := parseRepositoryText(s)
	if err != nil {
		return Repository{}, fmt.Errorf("repository %.300q: %w", s, err)
	}
	return r, nil
}

func parseRepositoryText(s string) (r Repository, err error) {
	host, path, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(s), "https://"), "/")
	if path, err = url.PathUnescape(path); err != nil {
		return r, err
	}
	if path = strings.TrimSuffix(strings.Trim(FoldPath(path), "/"), ".git"); path == "" {
		return r, errors.New("write HOST/PATH, as in github.com/acme/app or github.com/acme/*")
	}
	if r.host, err = parseRule(host); err != nil {
		return r, err
	}
	if r.host.kind != exactName && !r.host.prefix.IsSingleIP() || r.host.port == everyPort {
		return r, errors.New("it needs one host and one port")
	}
	if r.host.port == defaultPorts {
		r.host.port = 443
	}
	r.parts = strings.Split(path, "/")
	if len(r.parts) > maxRepositoryParts || len(path) > 1024 || strings.Count(path, anyParts) > 1 {
		return r, fmt.Errorf("its path has more than %d parts or 1024 bytes, or ** twice", maxRepositoryParts)
	}
	for _, part := range r.parts {
		if strings.Trim(part, ".") == "" || strings.HasSuffix(part, ".git") || strings.ContainsFunc(part, notInRepositoryName) {
			return r, fmt.Errorf("%.100q cannot be part of a repository's path", part)
		}
	}
	return r, nil
}

func notInRepositoryName(c rune) bool {
	return !unicode.IsLetter(c) && !unicode.IsDigit(c) && !strings.ContainsRune("-._~+@()* ", c)
}

func parseRepository(s string) (string, error) {
	if s = strings.ToLower(s); s == AnyRepository || s == NoRepository {
		return s, nil
	}
	return spelt(ParseRepository)(s)
}

// ParseRepositories returns the repositories in a secret's list, and whether the secret is limited to them.
func ParseRepositories(values []string) (repositories []Repository, limited bool) {
	for _, value := range values {
		if r, err := ParseRepository(value); err == nil {
			repositories = append(repositories, r)
		}
	}
	return repositories, len(values) > 0 && !slices.Contains(values, AnyRepository)
}

// String returns the form that [ParseRepository] reads back.
func (r Repository) String() string {
	return strings.TrimSuffix(r.host.String(), ":443") + "/" + strings.ReplaceAll(strings.Join(r.parts, "/"), " ", "%20")
}

// Host returns the host and port at which git reaches r over HTTP.
func (r Repository) Host() Rule { return r.host }

// Service returns the host at which r's forge has a service, such as "api". Only the hosted forges
// have such hosts: the others serve everything from [Repository.Host].
func (r Repository) Service(name string) (host Rule, separate bool) {
	if host = r.host; hostedForge(host.name.s) != GitHub && hostedForge(host.name.s) != Bitbucket {
		return host, false
	}
	if name == "raw" && host.name.s == "github.com" {
		host.name.s = "githubusercontent.com"
	}
	host.name.s = name + "." + host.name.s
	return host, true
}

// Matches reports whether r covers the repository with these path parts, in any letter case and with or without .git.
func (r Repository) Matches(parts []string) bool {
	parts = slices.Clone(parts)
	for i := range parts {
		if parts[i] = FoldPath(parts[i]); i == len(parts)-1 {
			parts[i] = strings.TrimSuffix(parts[i], ".git")
		}
		// A server may end the repository's path at a .git, or at GitLab's separator.
		if strings.Trim(parts[i], ".") == "" || parts[i] == "-" || strings.HasSuffix(parts[i], ".git") || strings.ContainsFunc(parts[i], notInRepositoryName) {
			return false
		}
	}
	if at := slices.Index(r.parts, anyParts); at >= 0 && len(parts) > len(r.parts) {
		parts = slices.Delete(parts, at, at+len(parts)-len(r.parts))
	}
	return slices.EqualFunc(r.parts, parts, matchPart)
}

// pattern returns r's path for a request rule, which can hold no space.
func (r Repository) pattern(separator string) string {
	path := strings.Join(r.parts, separator)
	if separator == "/" {
		path = strings.Replace(path+"/", "/**/", "/**/*/", 1)
	}
	return strings.ReplaceAll(strings.TrimSuffix(path, "/"), " ", "[^!-~]")
}

// FoldPath returns a path in lower case. It keeps the few letters that would turn into ASCII ones, such as the kelvin sign.
func FoldPath(path string) string {
	return strings.Map(func(c rune) rune {
		if lower := unicode.ToLower(c); c <= unicode.MaxASCII || lower > unicode.MaxASCII {
			return lower
		}
		return c
	}, path)
}
