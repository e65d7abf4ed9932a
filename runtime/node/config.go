// Package node reads the node config: the settings that belong to a machine's
// owner, and that no container or annotation can change.
package node

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/tomlfile"
)

// DefaultPath is where the node config is unless a runtime handler names another.
const DefaultPath = "/etc/agentvm/config.toml"

// Accelerator is how QEMU runs a guest's instructions.
type Accelerator string

const (
	// KVM is hardware virtualisation.
	KVM Accelerator = "kvm"
	// TCG is software emulation, which is no security boundary.
	TCG Accelerator = "tcg"
)

// Config is a node config with its defaults filled in.
type Config struct {
	// Path is the file that it was, or would have been, read from.
	Path        string
	Accelerator Accelerator
	Profiles    policy.Profiles
	// Resources size a VM whose policy and limits do not.
	Resources   policy.Resources
	BootTimeout time.Duration
	// DiskSize is the most that a privileged container can store for its own containers.
	DiskSize policy.Size
	// QEMU, Kernel and Image are empty unless the file names them. See [Config.Files].
	QEMU, Kernel, Image string
}

// Load reads the config at path. With an empty path it reads DefaultPath, which
// need not exist.
func Load(path string) (Config, error) {
	optional := path == ""
	if optional {
		path = DefaultPath
	}
	data, err := tomlfile.Read(path)
	if err != nil && (!optional || !errors.Is(err, fs.ErrNotExist)) {
		return Config{}, fmt.Errorf("node config: %w", err)
	}
	return Parse(path, data)
}

// Parse parses a config that stands for the file at path.
func Parse(path string, data []byte) (Config, error) {
	c := Config{
		Path:        path,
		Accelerator: KVM,
		Profiles:    policy.Profiles{Dir: filepath.Join(filepath.Dir(path), "profiles")},
		Resources:   policy.Resources{CPUs: 1, Memory: 2 * policy.GiB},
		BootTimeout: 45 * time.Second,
		DiskSize:    64 * policy.GiB,
	}
	notEnforced := func(tomlfile.Value) error { return policy.ErrNotEnforced }
	err := tomlfile.Decode(path, data, tomlfile.Schema{
		"accelerator":     into(&c.Accelerator, parseAccelerator),
		"default_profile": into(&c.Profiles.Default, policy.ParseProfileName),
		"vm.cpus":         into(&c.Resources.CPUs, policy.ParseCPUs),
		"vm.memory":       into(&c.Resources.Memory, policy.ParseSize),
		"vm.disk_size":    into(&c.DiskSize, policy.ParseSize),
		"vm.boot_timeout": into(&c.BootTimeout, parseTimeout),
		"vm.qemu":         into(&c.QEMU, parsePath),
		"vm.kernel":       into(&c.Kernel, parsePath),
		"vm.image":        into(&c.Image, parsePath),
		"trust":           notEnforced,
		"audit":           notEnforced,
	})
	return c, err
}

func into[T any](field *T, parse func(string) (T, error)) func(tomlfile.Value) error {
	return func(v tomlfile.Value) error {
		text, err := v.Text()
		if err == nil {
			*field, err = parse(text)
		}
		return err
	}
}

func parseAccelerator(s string) (Accelerator, error) {
	a := Accelerator(strings.ToLower(s))
	if a != KVM && a != TCG {
		return "", fmt.Errorf("%.40q is not %q or %q", s, KVM, TCG)
	}
	return a, nil
}

func parseTimeout(s string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ToLower(s))
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%.40q is not a duration such as \"30s\"", s)
	}
	return d, nil
}

func parsePath(s string) (string, error) {
	if !filepath.IsAbs(s) {
		return "", fmt.Errorf("%q is not an absolute path", s)
	}
	return s, nil
}
