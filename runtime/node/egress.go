package node

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/configfile"
)

// Proxy is the one through which all sandboxes reach the network. The zero value is none.
type Proxy struct {
	// Server has one host and one port.
	Server policy.Rule
	TLS    bool
	// CredentialsFile holds USER:PASSWORD. The node config is for all to read.
	CredentialsFile string
	// Direct are the hosts that are reached without it.
	Direct []policy.Rule
}

// IsSet reports whether there is a proxy.
func (p Proxy) IsSet() bool { return p.Server != policy.Rule{} }

func (p *Proxy) keys() []configfile.Key {
	return []configfile.Key{
		text("proxy.url", p.setURL),
		into("proxy.credentials_file", &p.CredentialsFile, parsePath),
		each("proxy.direct", &p.Direct, func(s string) (policy.Rule, error) {
			rule, err := policy.ParseRule(s)
			if bare := strings.Trim(strings.TrimSuffix(rule.OnEveryPort().String(), ":*"), "[]"); err == nil && (bare != rule.String() || bare == "*") {
				err = fmt.Errorf("%.100q is not a name, a wildcard, an address or a CIDR, without a port", s)
			}
			return rule.OnEveryPort(), err
		}),
	}
}

// setURL never quotes the text, which may hold a password.
func (p *Proxy) setURL(s string) error {
	u, err := url.Parse(s)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || strings.Trim(u.Path, "/")+u.RawQuery != "" {
		return errors.New("write it as http://HOST:PORT or https://HOST:PORT")
	}
	if u.User != nil {
		return errors.New("every user reads this file, so put USER:PASSWORD in the one that proxy.credentials_file names")
	}
	p.TLS = u.Scheme == "https"
	server := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), map[bool]string{false: "80", true: "443"}[p.TLS]))
	if _, err := policy.ParseDestination(server); err != nil {
		return err
	}
	p.Server, err = policy.ParseRule(server)
	return err
}

func (p Proxy) check(file string) error {
	if !p.IsSet() && (p.CredentialsFile != "" || len(p.Direct) > 0) {
		return &configfile.Error{File: file, Err: errors.New("[proxy] has no url")}
	}
	return nil
}

// Credentials returns USER:PASSWORD, or "" if the proxy takes none.
func (p Proxy) Credentials() (string, error) {
	if p.CredentialsFile == "" {
		return "", nil
	}
	data, err := configfile.Read(p.CredentialsFile)
	if err == nil {
		data, err = configfile.Text(p.CredentialsFile, data)
	}
	credentials := strings.TrimSpace(string(data))
	if err == nil && (!strings.Contains(credentials, ":") || strings.ContainsAny(credentials, "\r\n")) {
		err = fmt.Errorf("%s must hold one line, USER:PASSWORD", p.CredentialsFile)
	}
	if err != nil {
		return "", fmt.Errorf("proxy.credentials_file: %w", err)
	}
	return credentials, nil
}

// Roots returns the system's certificates and those of CAFiles, in PEM.
func (c Config) Roots() (roots []byte, err error) {
	for _, path := range api.SystemRoots {
		if roots, err = os.ReadFile(path); err == nil {
			break
		}
	}
	for _, path := range c.CAFiles {
		data, err := configfile.Read(path)
		if err == nil {
			data, err = configfile.Text(path, data)
		}
		if err == nil && !x509.NewCertPool().AppendCertsFromPEM(data) {
			err = fmt.Errorf("%s holds no certificate in PEM", path)
		}
		if err != nil {
			return nil, fmt.Errorf("tls.ca_files in %s: %w", c.Path, err)
		}
		roots = append(append(roots, '\n'), data...)
	}
	if len(roots) == 0 {
		return nil, fmt.Errorf("the node has no root certificates by which to believe servers; install ca-certificates, or set tls.ca_files in %s", c.Path)
	}
	return certificatesIn(roots), nil
}

// certificatesIn leaves out any key that a file has beside them, since guests get these too.
func certificatesIn(data []byte) (certificates []byte) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, pem.EncodeToMemory(block)...)
		}
	}
	return certificates
}
