package forge

import (
	"errors"
	"strings"

	"github.com/agentvm/agentvm/policy/lazy"
)

var (
	errSearch = errors.New("a search needs repo:OWNER/NAME for such a repository, and can have no other repo:, org: or user:, no OR and no NOT")

	searchTerm = lazy.Regexp(`[()]|(?:"[^"]*"|[^ ()"])+`)
	// widensSearch matches the qualifiers and operators that can add other repositories to a search.
	widensSearch = lazy.Regexp(`(?i:\b(repo|org|user|owner|enterprise)\s*:)|\b(OR|NOT)\b`)
)

// judgeSearch allows a search of GitHub's issues that can only find those of the repositories.
func (s Scope) judgeSearch(query string) error {
	if strings.Count(query, `"`)%2 != 0 || strings.ContainsAny(query, `\“”`) {
		return errSearch
	}
	depth, limited := 0, false
	for _, at := range searchTerm().FindAllStringIndex(query, -1) {
		term := query[at[0]:at[1]]
		name, isRepository := strings.CutPrefix(term, "repo:")
		standsAlone := depth == 0 && (at[0] == 0 || query[at[0]-1] == ' ') && (at[1] == len(query) || query[at[1]] == ' ')
		switch {
		case strings.ContainsAny(term[len(term)-1:], ":,") && strings.HasPrefix(strings.TrimSpace(query[at[1]:]), "repo:"), term == "-":
			return errSearch // it could take the next term for its operand
		case term == "(":
			depth++
		case term == ")" && depth > 0:
			depth--
		case isRepository && standsAlone && strings.Count(name, "/") == 1 && s.covers(strings.Split(name, "/")):
			limited = true
		case term == ")", widensSearch().MatchString(term):
			return errSearch
		}
	}
	if !limited {
		return errSearch
	}
	return nil
}
