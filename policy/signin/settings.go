package signin

import (
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// Settings returns those that declare the login as a secret.
func (f *Flow) Settings() (ss policy.Settings) {
	for _, host := range f.Hosts {
		ss = append(ss, policy.Setting{Key: policy.KeySecret, Name: f.Secret, Value: host})
	}
	header := f.Header
	if header == "" {
		header = policy.Authorization
	}
	return append(ss, policy.Setting{Key: policy.KeySecretHeader, Name: f.Secret, Value: header})
}

// Grants returns the settings that allow the login's Requests.
func (f *Flow) Grants() (ss policy.Settings) {
	for _, request := range f.Requests {
		ss = append(ss, policy.Setting{Key: policy.KeyHTTPGrant, Value: request})
	}
	return ss
}

// Limit returns the rules for the requests that a broad token may be sent with, and nil for any other token.
// They allow every request to a host that is not the flow's own.
func (f *Flow) Limit() *policy.Egress {
	if !f.Broad {
		return nil
	}
	return policy.NewEgress(f.Grants().Policy().Network)
}

// EndpointGrants returns the settings with which the profiles open the flow's token endpoints.
func (f *Flow) EndpointGrants() (ss policy.Settings) {
	for _, endpoint := range f.Endpoints {
		ss = append(ss, policy.Setting{Key: policy.KeyHTTPGrant, Value: "POST:" + strings.Replace(endpoint, "/", ":443/", 1) + "$"})
	}
	return ss
}
