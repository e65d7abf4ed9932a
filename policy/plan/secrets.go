package plan

import (
	"path"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
)

// storedSecretsDir is where a container finds the placeholders of stored secrets.
const storedSecretsDir = "/run/agentvm/secrets"

// addStoredSecrets mounts each stored secret that the policy names and nothing else
// supplies, which keeps its value out of command lines and containerd's metadata.
// It returns the settings that say so.
func (p *Plan) addStoredSecrets() (files policy.Settings, err error) {
	store := p.stack.Dirs.Secrets()
	stored, err := store.List()
	if err != nil || p.remote || len(stored) == 0 {
		return nil, err
	}
	dir := layers.Resolve(string(store))
	for _, m := range p.Mounts {
		if policy.Within(m.Source, dir) || policy.Within(dir, m.Source) {
			return nil, m.setting.Source.Errorf("%s would show the sandbox your stored secrets, in %s; grant less, or move them with XDG_STATE_HOME", m.setting, store)
		}
	}
	for _, entry := range stored {
		own := p.Settings.Where(func(s policy.Setting) bool { return s.Name == entry.Name && s.Source.Layer != policy.CeilingLayer })
		named := own.Of(policy.KeySecret, policy.KeySecretHeader)
		if len(named) == 0 || len(own.Of(policy.KeyEnv, policy.KeySecretFile, policy.KeySecretCommand)) > 0 || p.stack.SecretValue(entry.Name) != "" || p.Settings.Has(policy.KeyEnvDeny, entry.Name) {
			continue
		}
		file := policy.Setting{Key: policy.KeySecretFile, Name: entry.Name, Value: path.Join(storedSecretsDir, entry.Name), Source: named[0].Source}
		p.Mounts = append(p.Mounts, Mount{Source: layers.Resolve(store.Path(entry.Name)), Destination: file.Value, setting: file})
		files = append(files, file)
	}
	return files, nil
}
