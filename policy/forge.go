package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Forge is a kind of git server, which decides where its API is. The zero value has only git.
type Forge string

// The forges whose APIs a token can be limited at. Forgejo counts as Gitea.
const (
	GitHub    Forge = "github"
	GitLab    Forge = "gitlab"
	Gitea     Forge = "gitea"
	Bitbucket Forge = "bitbucket"
)

// anyForgeToken is the variable for a forge of any kind.
const anyForgeToken = "GIT_TOKEN"

// forgeTokens are the variables that hold a forge's token.
var forgeTokens = map[string]Forge{
	"GITHUB_TOKEN": GitHub, "GH_TOKEN": GitHub, "GITHUB_ENTERPRISE_TOKEN": GitHub, "GH_ENTERPRISE_TOKEN": GitHub,
	"GITLAB_TOKEN": GitLab, "CI_JOB_TOKEN": GitLab, "BITBUCKET_TOKEN": Bitbucket, "GITEA_TOKEN": Gitea, "FORGEJO_TOKEN": Gitea, anyForgeToken: "",
}

// IsForgeToken reports whether a variable is known to hold a forge's token.
func IsForgeToken(name string) bool {
	_, ok := forgeTokens[name]
	return ok
}

func hostedForge(host string) Forge {
	if strings.HasSuffix(host, ".ghe.com") {
		return GitHub
	}
	return map[string]Forge{"github.com": GitHub, "gitlab.com": GitLab, "bitbucket.org": Bitbucket, "codeberg.org": Gitea}[host]
}

// TokenVariables returns the variables in which git looks for a host's token, the usual one first.
func TokenVariables(host string) []string {
	switch hostedForge(host) {
	case GitHub:
		return []string{"GITHUB_TOKEN", "GH_TOKEN", anyForgeToken, "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"}
	case GitLab:
		return []string{"GITLAB_TOKEN", anyForgeToken}
	case Bitbucket:
		return []string{"BITBUCKET_TOKEN", anyForgeToken}
	default:
		return []string{anyForgeToken, "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "GITEA_TOKEN", "FORGEJO_TOKEN", "GITLAB_TOKEN", "BITBUCKET_TOKEN"}
	}
}

// TokenUser returns the user name that goes with a variable's token at a host.
func TokenUser(host, variable string) string {
	return cmp.Or(map[Forge]string{GitHub: "x-access-token", Bitbucket: "x-token-auth"}[cmp.Or(hostedForge(host), forgeTokens[variable])], "oauth2")
}

// LFSBatchPath ends the path at which Git LFS asks for the URLs of its transfers.
const LFSBatchPath = "/info/lfs/objects/batch"

// gitGrants returns rules for r's path with and without .git. Each format takes the host and that path.
func (r Repository) gitGrants(formats ...string) (grants []string) {
	for _, format := range formats {
		base := r.host.String() + "/" + r.pattern("/")
		grants = append(grants, fmt.Sprintf(format, base), fmt.Sprintf(format, base+".git"))
	}
	return grants
}

// FetchGrants returns the values of http_grant with which git and Git LFS can fetch r. The gateway
// allows the transfers that an LFS batch response names, and refuses a batch of uploads without a grant to push.
func (r Repository) FetchGrants() []string {
	return r.gitGrants("GET+HEAD:%s/info/refs$", "POST:%s/git-upload-pack$", "POST:%s"+LFSBatchPath+"$")
}

// TokenGrants returns the values of http_grant that a token needs for r. The gateway narrows those for an API further.
func (r Repository) TokenGrants(variable string) []string {
	grants := slices.Concat(r.FetchGrants(), r.gitGrants("POST:%s/git-receive-pack$", "GET+POST:%s/info/lfs/locks"))
	api, separate := r.Service("api")
	uploads, _ := r.Service("uploads")
	var formats []string
	switch forge := cmp.Or(hostedForge(r.host.name.s), forgeTokens[variable]); {
	case forge == GitHub && separate:
		formats = []string{"*:API/repos/PATH", "POST:API/graphql$", "GET:API/$", "GET:API/user$", "GET:API/rate_limit$", "GET:API/search/issues$", "POST:UPLOADS/repos/PATH/releases"}
	case forge == GitHub:
		formats = []string{
			"*:API/api/v3/repos/PATH", "POST:API/api/graphql$", "GET:API/api/v3$", "GET:API/api/v3/user$", "GET:API/api/v3/meta$", "GET:API/api/v3/search/issues$",
			"POST:API/api/uploads/repos/PATH/releases",
		}
	case forge == GitLab:
		// A project's path is one encoded part there, and a rule must cover both readings of it.
		formats = []string{"*:API/api/v4/projects/PATH", "*:API/api/v4/projects/ENCODED", "GET:API/api/v4/user$"}
	case forge == Gitea:
		formats = []string{"*:API/api/v1/repos/PATH", "GET:API/api/v1/user$", "GET:API/api/v1/version$"}
	case forge == Bitbucket && separate:
		formats = []string{"*:API/2.0/repositories/PATH", "GET:API/2.0/user$"}
	}
	fill := strings.NewReplacer("API", api.String(), "UPLOADS", uploads.String(), "PATH", r.pattern("/"), "ENCODED", r.pattern("[^a-z]2f"))
	for _, format := range formats {
		grants = append(grants, fill.Replace(format))
	}
	return grants
}

// TokenHosts returns the hosts, beside r's own, at which its forge takes the same token.
func (r Repository) TokenHosts() (hosts []string) {
	for _, name := range map[Forge][]string{GitHub: {"api", "uploads"}, Bitbucket: {"api"}}[hostedForge(r.host.name.s)] {
		host, _ := r.Service(name)
		hosts = append(hosts, host.String())
	}
	return hosts
}

// ungranted says why a host that only http_grant opens refuses a request, and what would allow it.
func ungranted(d Destination, path string) string {
	host := cmp.Or(d.Name.s, d.Addr.Addr().String())
	rule := Rule{kind: exactName, name: Name{host}, port: rulePort(d.Addr.Port())}.String()
	if strings.HasSuffix(path, "/git-receive-pack") {
		return fmt.Sprintf("the sandbox may not push to this repository; for the project's origin, run with `--secret %s=%s` or `--socket ssh-agent`, "+
			"and for another add `--secret-repository %[1]s=%[2]s/OWNER/NAME`", TokenVariables(host)[0], strings.TrimSuffix(rule, ":443"))
	}
	advice := ""
	if strings.HasSuffix(path, "/info/refs") && hostedForge(host) == GitHub {
		advice = "`--egress-allow @github` allows fetching any public repository, "
	}
	if strings.HasSuffix(path, "/info/refs") {
		advice = fmt.Sprintf("`--secret-repository %s=%s/OWNER/NAME` lets a token use another repository, %s", TokenVariables(host)[0], strings.TrimSuffix(rule, ":443"), advice)
	}
	return fmt.Sprintf("the host is open only to the requests of http_grant, and this is none of them; %s`--http-grant METHOD:%s/PATH` adds one request, and `agentvm allow %[2]s` opens the host fully", advice, rule)
}

// SecretReaches reports whether a secret with the given hosts, or without any its usual ones, is sent to a host.
func SecretReaches(name string, hosts []string, host Rule) bool {
	if len(hosts) == 0 {
		hosts = strings.Fields(knownSecrets[name].hosts)
	}
	d, err := ParseDestination(host.String())
	d.Class = Public
	return err == nil && slices.ContainsFunc(hosts, func(text string) bool {
		rule, err := ParseRule(text)
		return err == nil && NewHosts([]Rule{rule}).Cover(d)
	})
}
