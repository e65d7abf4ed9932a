package policy

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// ErrNotEnforced marks a part of the schema that this version cannot enforce.
// Running without it would grant more than the policy says.
var ErrNotEnforced = errors.New("not enforced by this version of agentvm")

// key is one setting, as files and annotations both know it.
type key struct {
	// path is the dotted key in a file, and annotation the part after
	// AnnotationPrefix. A key may lack either.
	path, annotation string
	// list keys take any number of items, and others exactly one.
	list bool
	// family keys also stand for every annotation below them.
	family bool
	// add parses one item into p. It is nil while the key is not enforced.
	add func(p *Policy, item string) error
	// items is the inverse of add, for keys with an annotation.
	items func(p Policy) []string
}

var keys = []key{
	{
		path: "profile", annotation: "profile",
		add:   func(p *Policy, s string) (err error) { p.Profile, err = ParseProfileName(s); return err },
		items: func(p Policy) []string { return unlessZero(p.Profile) },
	},
	{
		path: "filesystem.read", list: true,
		add: func(p *Policy, s string) error { return addPath(&p.Filesystem.Read, s) },
	},
	{
		path: "filesystem.write", list: true,
		add: func(p *Policy, s string) error { return addPath(&p.Filesystem.Write, s) },
	},
	switchKey("filesystem.setuid", "fs.setuid", func(p *Policy) **bool { return &p.Filesystem.Setuid }),
	switchKey("filesystem.writable_submounts", "fs.writable_submounts", func(p *Policy) **bool { return &p.Filesystem.WritableSubmounts }),
	{path: "network.profile", annotation: "network", list: true, add: addClasses, items: classItems},
	{
		path: "network.egress_allow", annotation: "egress.allow", list: true,
		add:   func(p *Policy, s string) error { return addParsed(&p.Network.Allow, s, ParseRule) },
		items: func(p Policy) []string { return texts(p.Network.Allow) },
	},
	{
		path: "network.egress_deny", annotation: "egress.deny", list: true,
		add:   func(p *Policy, s string) error { return addParsed(&p.Network.Deny, s, ParseRule) },
		items: func(p Policy) []string { return texts(p.Network.Deny) },
	},
	{
		path: "network.ingress", annotation: "ingress", list: true,
		add:   func(p *Policy, s string) error { return addParsed(&p.Network.Ingress, s, ParsePortRange) },
		items: func(p Policy) []string { return texts(p.Network.Ingress) },
	},
	{
		path: "resources.cpus", annotation: "resources.cpus",
		add:   func(p *Policy, s string) (err error) { p.Resources.CPUs, err = ParseCPUs(s); return err },
		items: func(p Policy) []string { return unlessZero(p.Resources.CPUs) },
	},
	{
		path: "resources.memory", annotation: "resources.memory",
		add:   func(p *Policy, s string) (err error) { p.Resources.Memory, err = ParseSize(s); return err },
		items: func(p Policy) []string { return unlessZero(p.Resources.Memory) },
	},

	{path: "applies_to"},
	{path: "devices", annotation: "devices"},
	{path: "filesystem.deny", annotation: "fs.deny"},
	{path: "filesystem.execute"},
	{path: "filesystem.protect", annotation: "fs.protect"},
	{path: "filesystem.quota", annotation: "fs.quota"},
	{path: "mounts"},
	{path: "network.dns_servers"},
	{path: "resources.disk_size"},
	{path: "resources.tmp_size"},
	{path: "secrets", annotation: "secret", family: true},
	{annotation: "trust"},
}

// set parses all of a key's items into p.
func (k key) set(p *Policy, items []string) error {
	if !k.list && len(items) != 1 {
		return fmt.Errorf("takes one value, not %d", len(items))
	}
	for _, item := range items {
		if err := k.add(p, item); err != nil {
			return err
		}
	}
	return nil
}

func addPath(paths *[]string, s string) error {
	if s == "" {
		return errors.New("a path is empty")
	}
	*paths = append(*paths, s)
	return nil
}

func addParsed[T any](list *[]T, s string, parse func(string) (T, error)) error {
	item, err := parse(s)
	*list = append(*list, item)
	return err
}

// switchKey is a key that is true, false or not set.
func switchKey(path, annotation string, field func(*Policy) **bool) key {
	return key{
		path: path, annotation: annotation,
		add: func(p *Policy, s string) error {
			on, err := strconv.ParseBool(s)
			if err != nil {
				return fmt.Errorf("%.40q is not true or false", s)
			}
			*field(p) = &on
			return nil
		},
		items: func(p Policy) []string {
			if on := *field(&p); on != nil {
				return []string{strconv.FormatBool(*on)}
			}
			return nil
		},
	}
}

const noNetwork = "none"

// addClasses takes several classes in one item too, as in "public, private".
func addClasses(p *Policy, s string) error {
	n := &p.Network
	for _, word := range splitList(strings.ToLower(s)) {
		switch class := Class(word); class {
		case noNetwork:
			n.None = true
		case Public, Private, Host:
			if !slices.Contains(n.Classes, class) {
				n.Classes = append(n.Classes, class)
			}
		default:
			return fmt.Errorf("%.40q is not none, public, private or host", word)
		}
	}
	if n.None && len(n.Classes) > 0 {
		return fmt.Errorf("none cannot be combined with %s", n.Classes[0])
	}
	return nil
}

func classItems(p Policy) []string {
	if p.Network.None {
		return []string{noNetwork}
	}
	return texts(p.Network.Classes)
}

func texts[T Rule | Class | PortRange](values []T) []string {
	var out []string
	for _, v := range values {
		out = append(out, fmt.Sprint(v))
	}
	return out
}

func unlessZero[T string | int | Size](v T) []string {
	var zero T
	if v == zero {
		return nil
	}
	return []string{fmt.Sprint(v)}
}
