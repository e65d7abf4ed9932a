package providers

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/agentvm/agentvm/policy/lazy"

	"github.com/agentvm/agentvm/policy"
)

// route is one provider that a run uses.
type route struct {
	// by is the setting that chose it.
	by value
	// requests are what the guest may ask of it. There are none for a default provider, which the profile opens.
	requests []policy.RequestRule
	// hosts get the keys.
	hosts []string
	// replaces is the default provider that it stands in for, if any.
	replaces            *service
	plainHTTP, loopback bool
	keys                []key
}

// key is a credential that an agent sends to a provider.
type key struct {
	// name is its secret's. header is Authorization if it is empty.
	name, header string
	// literal is its value, if that is not in the variable called name.
	literal value
	// command prints the value, unless the user has supplied one. The agent would keep that for lifetime.
	command  string
	lifetime time.Duration
	// signs is set for AWS's credentials, which the SDK finds.
	signs bool
}

// maxURLBytes is far above any base URL.
const maxURLBytes = 2048

// plainPath matches the paths that every server reads in the same way, and that hold nothing of a rule's syntax.
var plainPath = lazy.Regexp(`^[\w/.~:@+=-]*$`)

// routeTo returns the route to a base URL, in place of a default provider, which may be nil.
func routeTo(base value, instead *service) (route, error) {
	u, err := url.Parse(base.text)
	switch {
	case err != nil || len(base.text) > maxURLBytes || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http":
		return route{}, base.errorf("it is not a URL; write one such as https://gateway.example/v1")
	case u.User != nil:
		return route{}, base.errorf("the URL has a user name or password, which the sandbox would see; pass the credential as a key or a header")
	}
	for name, values := range u.Query() {
		if isCredential(name, strings.Join(values, " ")) {
			return route{}, errKeyInURL(base)
		}
	}
	to := route{by: base, replaces: instead, plainHTTP: u.Scheme == "http"}
	host := u.Hostname()
	if addr, err := netip.ParseAddr(host); err == nil {
		to.loopback = addr.Unmap().IsLoopback() || addr.IsUnspecified()
	} else {
		name, err := policy.ParseName(host)
		if err != nil {
			return route{}, base.errorf("%w", err)
		}
		host = name.String()
		to.loopback = strings.HasSuffix("."+host, ".localhost")
	}
	hostPort := net.JoinHostPort(host, cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]))
	if instead != nil && hostPort == instead.api+":443" && !to.plainHTTP {
		return defaultRoute(base, instead), nil
	}
	if !plainPath().MatchString(u.EscapedPath()) {
		return route{}, base.errorf("a base URL's path can hold only letters, digits and /._-~:@+=; use one without other characters")
	}
	err = to.allow("*", hostPort, u.Path)
	return to, err
}

// inferenceRouteTo is routeTo for a cloud's credential, which is good for much more than models. It opens only POST, to some paths below the URL.
func inferenceRouteTo(base value, instead *service, paths ...string) (route, error) {
	to, err := routeTo(base, instead)
	if err != nil || to.isDefault() {
		return to, cmp.Or(err, base.errorf("that host does not take a cloud's credentials; name the cloud's endpoint, or your gateway"))
	}
	below := strings.TrimPrefix(to.requests[0].String(), "*:")
	to.requests = nil
	err = to.allow("POST", below, paths...)
	return to, err
}

func errKeyInURL(setting value) error {
	return setting.errorf("it puts a credential in the URL, and a sandbox's gateway puts keys only in headers; send it in a header")
}

// defaultRoute is the route to a default provider.
func defaultRoute(by value, s *service) route { return route{by: by, hosts: []string{s.api + ":443"}} }

func (to *route) isDefault() bool { return len(to.requests) == 0 }

// allow adds a host, and the requests to some paths there and to all below them.
func (to *route) allow(methods, hostPort string, paths ...string) error {
	for _, path := range paths {
		rule, err := policy.ParseRequestRule(methods + ":" + hostPort + path)
		if err != nil {
			return to.by.errorf("%w", err)
		}
		if to.requests = append(to.requests, rule); !slices.Contains(to.hosts, rule.Host().String()) {
			to.hosts = append(to.hosts, rule.Host().String())
		}
	}
	return nil
}

var label = lazy.Regexp(`^[A-Za-z0-9][A-Za-z0-9-]{0,62}$`)

// checkLabel fails unless a region's or a resource's name can be one part of a host's.
func checkLabel(v value) error {
	if !label().MatchString(v.text) {
		return v.errorf("it must be a name of letters, digits and hyphens")
	}
	return nil
}

// supplied reports whether the user has given a secret a value, in any way.
func (r *resolver) supplied(name string) bool {
	if !slices.Contains(r.keyNames, name) {
		r.keyNames = append(r.keyNames, name)
	}
	return !r.denied[name] && (r.peek(name).text != "" || r.hasSource(name) || r.Stored(name))
}

// hasSource reports whether the policy takes a secret from a command or a file.
func (r *resolver) hasSource(name string) bool {
	return slices.ContainsFunc(r.Policy.Of(policy.KeySecretCommand, policy.KeySecretFile), func(s policy.Setting) bool { return s.Name == name })
}

// isLogin reports whether a secret is a subscription's, which is never a third party's key.
func isLogin(name string) bool { return name == claudeOAuthToken || strings.HasSuffix(name, "_LOGIN") }

// sortKeys returns the route's keys that have a value. The stand-ins, such as "none", are too short to be secrets.
func (r *resolver) sortKeys(to route) (secrets, standIns []key, err error) {
	for _, k := range to.keys {
		if _, err := policy.ParseSecretName(k.name); err != nil {
			return nil, nil, to.by.errorf("the name of its key: %w", err)
		}
		if isLogin(k.name) {
			return nil, nil, to.by.errorf("%s is a subscription's login, and is not sent to another provider; use that provider's own key", k.name)
		}
		supplied := !k.signs && r.supplied(k.name)
		if supplied {
			k.command = ""
		}
		if k.literal.text == "" && supplied && !r.hasSource(k.name) {
			k.literal = r.peek(k.name)
		}
		switch {
		case r.denied[k.name]:
		case k.literal.text != "" && len(k.literal.text) < policy.MinSecretBytes:
			standIns = append(standIns, k)
		case k.literal.text != "" || supplied || k.command != "" || k.signs:
			secrets = append(secrets, k)
		}
	}
	return secrets, standIns, nil
}

// add puts a route in the setup, or changes nothing and says why the sandbox cannot use it.
func (r *resolver) add(to route) error {
	secrets, standIns, err := r.sortKeys(to)
	switch {
	case err != nil:
		return err
	case r.Unisolated:
	case to.loopback:
		return to.by.errorf("a sandbox cannot reach this machine's loopback; serve the provider on another of its addresses, and name that")
	case to.plainHTTP && len(secrets) > 0:
		return to.by.errorf("%s would be sent over plain HTTP; use an https URL, or a key of under %d bytes if the server needs none", secrets[0].name, policy.MinSecretBytes)
	case len(standIns) > 0 && len(secrets) > 0 && !to.isDefault():
		return to.by.errorf("%s is too short to be a secret, and the host that gets %s takes only secrets; unset it, or give it %d bytes",
			standIns[0].name, secrets[0].name, policy.MinSecretBytes)
	}
	for _, k := range standIns {
		r.set(to.by, k.name, k.literal.text)
	}
	for _, k := range secrets {
		r.bind(k, to)
	}
	for _, rule := range to.requests {
		if len(standIns) == 0 {
			r.setup.Egress = append(r.setup.Egress, to.by.setting(policy.KeyHTTPGrant, "", rule.String()))
			continue
		}
		// A host that only http_grant opens would refuse the stand-in as a stranger's key.
		r.setup.Egress = append(r.setup.Egress, to.by.setting(policy.KeyEgressAllow, "", rule.Host().String()), to.by.setting(policy.KeyHTTPAllow, "", rule.String()))
	}
	if to.replaces != nil {
		r.setup.replaced = append(r.setup.replaced, to.replaces)
	}
	return nil
}

// bind sends a key to a route's hosts.
func (r *resolver) bind(k key, to route) {
	add := func(key *policy.Key, text string) {
		r.setup.Settings = append(r.setup.Settings, to.by.setting(key, k.name, text))
	}
	if passed := cmp.Or(r.all[k.name].text, r.host[k.name]); k.literal.text != "" && k.literal.text != strings.TrimSpace(passed) {
		r.setup.Values[k.name] = k.literal.text
	}
	if k.command != "" {
		add(policy.KeySecretCommand, k.command)
		r.setup.Lifetimes[k.name] = k.lifetime
	}
	if to.isDefault() && policy.IsKnownSecret(k.name) {
		return // the profile says where that goes
	}
	for _, host := range to.hosts {
		add(policy.KeySecret, host)
	}
	if !slices.ContainsFunc(r.Policy.Of(policy.KeySecretHeader), func(s policy.Setting) bool { return s.Name == k.name }) {
		add(policy.KeySecretHeader, cmp.Or(k.header, policy.Authorization))
	}
}
