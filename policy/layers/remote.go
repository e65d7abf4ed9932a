package layers

import (
	"cmp"
	"net"
	"net/url"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// endpointOf returns SCHEME:PORT for a remote's URL, or "" for HTTPS and SSH on their usual ports.
func endpointOf(address string) string {
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Host == "" {
		return ""
	}
	scheme := strings.TrimSuffix(strings.TrimPrefix(u.Scheme, "git+"), "+git")
	usual, known := map[string]string{"https": "443", "ssh": "22", "http": "80"}[scheme]
	if port := cmp.Or(u.Port(), usual); known && (port != usual || scheme == "http") {
		return scheme + ":" + port
	}
	return ""
}

// httpsHosts are the hosts that serve over HTTPS what some others serve only over SSH.
var httpsHosts = map[string]string{"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com", "altssh.bitbucket.org": "bitbucket.org"}

// webLocation returns HOST[:PORT]/PATH at which the pinned origin is served over HTTP.
func (p Pin) webLocation() string {
	host, path, _ := strings.Cut(p.Origin, "/")
	scheme, port, _ := strings.Cut(p.Endpoint, ":")
	azure := strings.Split(path, "/")
	isAzure := len(azure) == 4 && azure[0] == "v3"
	switch {
	case isAzure && host == "ssh.dev.azure.com":
		return "dev.azure.com/" + azure[1] + "/" + azure[2] + "/_git/" + azure[3]
	case isAzure && host == "vs-ssh.visualstudio.com":
		return azure[1] + ".visualstudio.com/" + azure[2] + "/_git/" + azure[3]
	case p.Endpoint == "ssh:7999": // Bitbucket Data Center
		path = "scm/" + path
	case scheme == "https" || scheme == "http":
		return net.JoinHostPort(host, port) + "/" + path
	case strings.Contains(host, ":"):
		host = "[" + host + "]"
	}
	return cmp.Or(httpsHosts[host], host) + "/" + path
}

// repository returns the pinned origin, unless it is on this machine or could stand for more than one.
func (p Pin) repository() (policy.Repository, bool) {
	r, err := policy.ParseRepository(p.webLocation())
	return r, err == nil && hostOf(p.Origin) != "" && !strings.Contains(r.String(), "*")
}

// sshServer returns HOST:PORT at which the pinned origin is served over SSH, or "".
func (p Pin) sshServer() string {
	port, unusual := strings.CutPrefix(p.Endpoint, "ssh:")
	if !unusual {
		port = "22"
	}
	rule, err := policy.ParseRule(net.JoinHostPort(hostOf(p.Origin), port))
	if err != nil {
		return ""
	}
	return rule.String()
}

// Rewrite is one of git's url.BASE.insteadOf settings.
type Rewrite struct{ Base, InsteadOf string }

// OriginRewrites returns the settings with which git uses HTTPS for the origin's SSH URLs.
// There are none if the network reaches the origin's SSH server.
func (s *Stack) OriginRewrites(n policy.Network) (rewrites []Rewrite) {
	repository, known := s.pin.repository()
	ssh, err := policy.ParseDestination(s.pin.sshServer())
	if ssh.Class = policy.Public; !known || err != nil || !s.narrow || policy.NewEgress(n).Judge(ssh).Allowed {
		return nil
	}
	site, path, _ := strings.Cut(repository.String(), "/")
	if host, pinned, _ := strings.Cut(s.pin.Origin, "/"); pinned == path {
		for _, prefix := range []string{"git@" + host + ":", "ssh://git@" + host + "/", "ssh://git@" + s.pin.sshServer() + "/"} {
			rewrites = append(rewrites, Rewrite{"https://" + site + "/", prefix})
		}
	}
	// The origin's own URL can have another user name, or another path than over HTTPS.
	address := strings.TrimSpace(s.Checkout.remote)
	isSSH := scpSyntax.MatchString(address) || strings.HasPrefix(address, "ssh://")
	covered := len(rewrites) > 0 && strings.HasPrefix(strings.TrimPrefix(address, "ssh://"), "git@")
	if isSSH && !covered && s.Checkout.Origin == s.pin.Origin {
		rewrites = append(rewrites, Rewrite{"https://" + repository.String(), address})
	}
	return rewrites
}
