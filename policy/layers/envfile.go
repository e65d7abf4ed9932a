package layers

import (
	"errors"
	"regexp"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/configfile"
)

var (
	assignment  = regexp.MustCompile(`^(?:export\s+)?([^=]*)=(.*)$`)
	quotedValue = regexp.MustCompile(`^\s*(?:"([^"]*)"|'([^']*)')\s*(?:#.*)?$`)
	endComment  = regexp.MustCompile(`\s#.*$`)
)

// parseEnvFile reads KEY=value lines. Nothing in a value expands, and nothing
// escapes. The dotenv libraries expand $, which silently changes a password.
func parseEnvFile(source policy.Source, data []byte) (policy.Settings, error) {
	text, err := configfile.Text(source.Place, data)
	if err != nil {
		return nil, err
	}
	var ss policy.Settings
	for line := range strings.Lines(string(text)) {
		source.Line++
		if line = strings.TrimSpace(line); strings.Contains(line, "\r") {
			return nil, source.Errorf("lines must end in LF or CRLF, not in CR alone")
		}
		if line == "" || line[0] == '#' {
			continue
		}
		name, value, err := parseAssignment(line)
		var set policy.Settings
		if err == nil {
			set, err = policy.Setting{Key: policy.KeyEnv, Name: name, Source: source}.With(value)
		}
		if err != nil {
			return nil, source.Errorf("%w", err)
		}
		ss = append(ss, set...)
	}
	return ss, nil
}

// parseAssignment quotes nothing of the line in an error, since it may be a secret.
func parseAssignment(line string) (name, value string, err error) {
	parts := assignment.FindStringSubmatch(line)
	if parts == nil {
		return "", "", errors.New("expected KEY=value; to pass a variable of the host's, write KEY = \"${KEY}\" under [env] in a policy file")
	}
	if quoted := quotedValue.FindStringSubmatch(parts[2]); quoted != nil {
		return parts[1], quoted[1] + quoted[2], nil
	}
	value = strings.TrimSpace(endComment.ReplaceAllString(parts[2], ""))
	if strings.HasPrefix(value, `"`) || strings.HasPrefix(value, "'") {
		return "", "", errors.New("a quoted value must end at its closing quote, on the same line; there are no escapes")
	}
	return parts[1], value, nil
}
