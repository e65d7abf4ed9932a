package policy

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/agentvm/agentvm/policy/tomlfile"
)

// FileName is the name of a project's policy file.
const FileName = "agentvm.toml"

// File is a policy and the place it was read from.
type File struct {
	Policy
	Path string
}

// Load reads the policy file at path.
func Load(path string) (File, error) {
	data, err := tomlfile.Read(path)
	if err != nil {
		return File{}, err
	}
	p, err := Parse(path, data)
	return File{Policy: p, Path: path}, err
}

// Parse parses a policy in TOML. Errors start with name and the line.
func Parse(name string, data []byte) (Policy, error) {
	var p Policy
	schema := tomlfile.Schema{}
	for _, k := range keys {
		if k.path != "" {
			schema[k.path] = func(v tomlfile.Value) error { return k.decode(&p, v) }
		}
	}
	if err := tomlfile.Decode(name, data, schema); err != nil {
		return Policy{}, err
	}
	return p, nil
}

func (k key) decode(p *Policy, v tomlfile.Value) error {
	if k.add == nil {
		return ErrNotEnforced
	}
	var items []string
	for _, item := range v.Items() {
		text, err := item.Text()
		if fields, ok := item.Table(); ok && strings.HasPrefix(k.annotation, "egress.") {
			text, err = ruleFromTable(fields)
		}
		if err != nil {
			return err
		}
		items = append(items, text)
	}
	return k.set(p, items)
}

// ruleFromTable turns { host = "*", port = 443 } into "*:443".
func ruleFromTable(fields map[string]tomlfile.Value) (string, error) {
	for name := range fields {
		if name != "host" && name != "port" {
			return "", fmt.Errorf("unknown key %.100q in a rule, which takes host and port", name)
		}
	}
	host, err := fields["host"].Text()
	if err != nil {
		return "", errors.New("a rule needs a host")
	}
	if _, ok := fields["port"]; !ok {
		return host, nil
	}
	port, err := fields["port"].Text()
	if err != nil {
		return "", fmt.Errorf("port: %w", err)
	}
	return net.JoinHostPort(strings.Trim(host, "[]"), port), nil
}
