package providers

import (
	"errors"
	"strings"
	"time"

	"github.com/agentvm/agentvm/policy"
)

// copilotKeyHeaders has the header of the key for each type of provider.
var copilotKeyHeaders = map[string]string{"": policy.Authorization, "openai": policy.Authorization, "azure": azureHeader, "anthropic": anthropicHeader}

func (r *resolver) copilot() error {
	if base := r.get("COPILOT_PROVIDER_BASE_URL"); base.text != "" {
		return r.copilotOnOwnProvider(base)
	}
	host := r.get("COPILOT_GH_HOST", "GH_HOST")
	name := strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(host.text), "https://"), "/")
	if name == "" || name == "github.com" {
		return nil
	}
	if tenant, ok := strings.CutSuffix(name, ".ghe.com"); !ok || !label().MatchString(tenant) {
		return host.errorf("Copilot is only at github.com and at NAME.ghe.com; set COPILOT_GH_HOST to the one that your token is for")
	}
	to := route{by: host, replaces: copilotAPI, keys: copilotAPI.keys}
	// independent: each adds its own rule
	if err := errors.Join(to.allow("*", "copilot-api."+name+":443", ""), to.allow("GET", "api."+name+":443", "/copilot_internal", "/user")); err != nil {
		return err
	}
	r.set(host, "COPILOT_GH_HOST", name)
	return r.add(to)
}

func (r *resolver) copilotOnOwnProvider(base value) error {
	to, err := routeTo(base, copilotAPI)
	if err != nil {
		return err
	}
	kind := r.get("COPILOT_PROVIDER_TYPE")
	header, known := copilotKeyHeaders[strings.ToLower(kind.text)]
	if !known {
		return kind.errorf("agentvm does not know this type of provider; use openai, azure or anthropic")
	}
	command := r.peek("COPILOT_PROVIDER_API_KEY_COMMAND")
	if command.source.Layer == policy.ProjectLayer {
		return command.errorf("a project's file cannot name a command for this machine to run; set it in your environment")
	}
	if _, inPolicy := r.all[command.name]; inPolicy {
		r.set(command, command.name, "")
	}
	r.companions[command.name] = r.host[command.name]
	to.keys = []key{{name: "COPILOT_PROVIDER_API_KEY", header: header, command: command.text, lifetime: time.Minute}, {name: "COPILOT_PROVIDER_BEARER_TOKEN"}}
	r.pass(base, kind)
	r.passCompanions("COPILOT_MODEL", "COPILOT_OFFLINE", "COPILOT_PROVIDER_WIRE_*", "COPILOT_PROVIDER_TRANSPORT", "COPILOT_PROVIDER_AZURE_API_VERSION",
		"COPILOT_PROVIDER_MODEL_ID", "COPILOT_PROVIDER_MAX_*")
	return r.addWithHeaders(to, copilotHeaders)
}
