package signin

import "github.com/agentvm/agentvm/policy"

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
