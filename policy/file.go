package policy

import (
	"cmp"
	"errors"
	"net"
	"strings"

	"github.com/agentvm/agentvm/policy/configfile"
)

const (
	nodeOnly = "is a security setting, which is read only from the node config, " + NodeConfigPath
	flagOnly = "is an action, which only a flag can ask for"
)

// NodeConfigPath is where the node config is unless a runtime handler names another.
const NodeConfigPath = "/etc/agentvm/config.toml"

// Elsewhere says where the settings belong that no policy may hold.
var Elsewhere = map[string]string{
	"trust": nodeOnly, "tier": nodeOnly, "tiers": nodeOnly, "ceiling": nodeOnly, "ceilings": nodeOnly, "collaborators": nodeOnly,
	"accelerator": nodeOnly, "default_profile": nodeOnly, "vm": nodeOnly, "audit": nodeOnly, "proxy": nodeOnly, "tls": nodeOnly,
	"dry_run": flagOnly, "yes": flagOnly, "format": flagOnly, "json": flagOnly, "github_event": flagOnly, "policy": flagOnly,
}

// Parse parses the policy in the file that source names. Values that depend on the
// host are left as they were written, for [Setting.Expand].
func Parse(source Source, data []byte) (Settings, error) {
	var ss Settings
	schema := configfile.Schema{Elsewhere: Elsewhere, Keys: []configfile.Key{
		{Path: "$schema", Take: func(string, *configfile.Value) error { return nil }}, // for editors
	}}
	for _, key := range Keys {
		schema.Keys = append(schema.Keys, configfile.Key{Path: key.Path, List: key.List, Take: func(name string, item *configfile.Value) error {
			source.Line = item.Line
			taken, err := fromItem(Setting{Key: key, Name: name, Source: source}, item)
			ss = append(ss, taken...)
			return err
		}})
	}
	if err := configfile.Decode(source.Place, data, schema); err != nil {
		return nil, err
	}
	return ss, ss.CheckLayer()
}

func fromItem(s Setting, item *configfile.Value) (Settings, error) {
	text, err := item.Text()
	switch {
	case item.IsTable() && s.Key.Type == ruleType:
		text, err = ruleFromTable(item)
	case item.IsTable() && s.Key == KeyMount:
		text, s.ReadOnly, err = mountFromTable(item)
	}
	if err != nil {
		return nil, err
	}
	return s.With(text)
}

// With returns a setting like s for each value in text. It checks those that do
// not depend on the host.
func (s Setting) With(text string) (ss Settings, err error) {
	if s.Key.Name != nil {
		if s.Name, err = s.Key.Name.canonical(strings.TrimSpace(s.Name)); err != nil {
			return nil, err
		}
	}
	items := s.Key.Type.items(text)
	if !s.Key.List && len(items) != 1 {
		return nil, errors.New("takes one value")
	}
	for _, s.Value = range items {
		if !s.isPath() && !variable.MatchString(s.Value) {
			s.Value, err = s.Key.Type.canonical(s.Value)
		} else if s.Value == "" {
			err = errors.New("a path is empty")
		}
		if err != nil {
			return nil, err
		}
		ss = append(ss, s)
	}
	return ss, nil
}

// ruleFromTable turns { host = "*", port = 443 } into "*:443".
func ruleFromTable(table *configfile.Value) (string, error) {
	fields, err := table.Fields("host", "port")
	if err != nil {
		return "", err
	}
	if fields["host"] == "" || len(splitList(fields["host"])) > 1 {
		return "", errors.New("a rule needs a host")
	}
	if port, ok := fields["port"]; ok {
		return net.JoinHostPort(strings.Trim(fields["host"], "[]"), port), nil
	}
	return fields["host"], nil
}

func mountFromTable(table *configfile.Value) (source string, readOnly bool, err error) {
	fields, err := table.Fields("source", "read_only")
	if err != nil {
		return "", false, err
	}
	value, err := parseSwitch(cmp.Or(fields["read_only"], "false"))
	return fields["source"], value == on, err
}
