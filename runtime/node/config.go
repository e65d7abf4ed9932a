// Package node reads the node config: the settings that belong to a machine's
// owner, and that no container or annotation can change.
package node

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/configfile"
	"github.com/agentvm/agentvm/runtime/audit"
)

// DefaultPath is where the node config is unless a runtime handler names another.
const DefaultPath = policy.NodeConfigPath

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
	// Node has the file that it was, or would have been, read from, and the profiles and tiers.
	policy.Node
	Accelerator Accelerator
	// Resources size a VM whose policy and limits do not.
	Resources   policy.Resources
	BootTimeout policy.Duration
	// DiskSize bounds what a sandbox whose policy does not writes outside its volumes.
	DiskSize policy.Size
	// QEMU, Kernel and Image are empty unless the file names them. See [Config.Files].
	QEMU, Kernel, Image string
	// Modules are loaded into the guest's kernel, in this order.
	Modules []string
	// Templates says whether guests start as copies of one that has booted, which TemplateDir keeps.
	Templates   bool
	TemplateDir string
	// HeldDir keeps the changes to projects that wait for review.
	HeldDir string
	Undo    Undo
	Audit   audit.Config
	Proxy   Proxy
	// CAFiles hold the certificates by which servers are believed, besides the system's.
	CAFiles []string
}

// Load reads the config at path. With an empty path it reads a [Rootless] user's own if
// there is one, and otherwise DefaultPath, which need not exist.
func Load(path string) (Config, error) {
	optional := path == ""
	if optional {
		path = usualPath()
	}
	data, err := configfile.Read(path)
	if err != nil && (!optional || !errors.Is(err, fs.ErrNotExist)) {
		return Config{}, fmt.Errorf("node config: %w", err)
	}
	return Parse(path, data)
}

// Parse parses a config that stands for the file at path.
func Parse(path string, data []byte) (Config, error) {
	c := Config{
		Node:        policy.Node{Path: path, Profiles: policy.Profiles{filepath.Join(filepath.Dir(path), "profiles")}},
		Accelerator: KVM,
		Resources:   policy.Resources{CPUs: 1, Memory: 2 * policy.GiB},
		BootTimeout: policy.Duration(45 * time.Second),
		DiskSize:    64 * policy.GiB,
		Templates:   true,
		TemplateDir: "/var/cache/agentvm/templates",
		HeldDir:     "/var/lib/agentvm/held",
		Undo:        Undo{Dir: "/var/lib/agentvm/undo", MaxAge: policy.Duration(14 * 24 * time.Hour), TotalSize: 10 * policy.GiB},
		Audit:       audit.Config{Dir: "/var/log/agentvm", RunSize: 32 * policy.MiB, TotalSize: 512 * policy.MiB},
	}
	if Rootless() {
		if err := c.useUserDirs(); err != nil {
			return c, fmt.Errorf("node config: %w", err)
		}
	}
	return c.With(path, data)
}

// With returns c with the keys that data sets. Errors start with name.
func (c Config) With(name string, data []byte) (Config, error) {
	keys := []configfile.Key{
		into("accelerator", &c.Accelerator, parseAccelerator),
		into("default_profile", &c.DefaultProfile, policy.ParseProfileName),
		into("trust.default", &c.DefaultTier, policy.ParseTier),
		into("vm.cpus", &c.Resources.CPUs, policy.ParseCPUs),
		into("vm.memory", &c.Resources.Memory, policy.ParseSize),
		into("vm.disk_size", &c.DiskSize, policy.ParseSize),
		into("vm.boot_timeout", &c.BootTimeout, policy.ParseDuration),
		into("vm.qemu", &c.QEMU, parsePath),
		into("vm.kernel", &c.Kernel, parsePath),
		into("vm.image", &c.Image, parsePath),
		each("vm.modules", &c.Modules, parsePath),
		into("templates.enabled", &c.Templates, policy.ParseBool),
		into("templates.dir", &c.TemplateDir, parsePath),
		into("held.dir", &c.HeldDir, parsePath),
		into("audit.dir", &c.Audit.Dir, parsePath),
		into("audit.run_size", &c.Audit.RunSize, policy.ParseSpace),
		into("audit.total_size", &c.Audit.TotalSize, policy.ParseSpace),
		each("tls.ca_files", &c.CAFiles, parsePath),
	}
	err := configfile.Decode(name, data, configfile.Schema{Keys: slices.Concat(keys, c.tierKeys(), c.Proxy.keys(), c.Undo.keys())})
	return c, cmp.Or(err, c.Proxy.check(name))
}

var gitHubLogin = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]*(\[bot\])?$`)

// tierKeys returns the keys of each tier's table.
func (c *Config) tierKeys() []configfile.Key {
	ceilings, logins := map[policy.Tier]string{}, map[string]policy.Tier{}
	maps.Copy(ceilings, c.Ceilings)
	maps.Copy(logins, c.GitHub)
	c.Ceilings, c.GitHub = ceilings, logins
	environments := map[policy.Tier]policy.Environment{}
	maps.Copy(environments, c.Environments)
	c.Environments = environments
	var keys []configfile.Key
	for tier := policy.Untrusted; tier <= policy.Owner; tier++ {
		keys = append(keys, text("trust."+tier.String()+".ceiling", func(s string) (err error) {
			ceilings[tier], err = policy.ParseProfileName(s)
			return err
		}))
		keys = append(keys, text("trust."+tier.String()+".environment", func(s string) (err error) {
			environments[tier], err = policy.ParseEnvironment(s)
			return err
		}))
		github := text("trust."+tier.String()+".github", func(s string) error {
			login := strings.ToLower(strings.TrimPrefix(s, "@"))
			if !gitHubLogin.MatchString(login) {
				return fmt.Errorf("%.100q is not a GitHub login", s)
			}
			logins[login] = min(tier, cmp.Or(logins[login], tier))
			return nil
		})
		github.List = true
		keys = append(keys, github)
	}
	return keys
}

func text(path string, take func(string) error) configfile.Key {
	return configfile.Key{Path: path, Take: func(_ string, v *configfile.Value) error {
		s, err := v.Text()
		if err != nil {
			return err
		}
		return take(strings.TrimSpace(s))
	}}
}

func into[T any](path string, field *T, parse func(string) (T, error)) configfile.Key {
	return text(path, func(s string) (err error) {
		*field, err = parse(s)
		return err
	})
}

// each adds a list's items to a field.
func each[T any](path string, field *[]T, parse func(string) (T, error)) configfile.Key {
	key := text(path, func(s string) error {
		value, err := parse(s)
		*field = append(slices.Clip(*field), value)
		return err
	})
	key.List = true
	return key
}

func parseAccelerator(s string) (Accelerator, error) {
	a := Accelerator(strings.ToLower(s))
	if a != KVM && a != TCG {
		return "", fmt.Errorf("%.40q is not %q or %q", s, KVM, TCG)
	}
	return a, nil
}

func parsePath(s string) (string, error) {
	if !filepath.IsAbs(s) {
		return "", fmt.Errorf("%q is not an absolute path", s)
	}
	return s, nil
}

// Defaults returns the numbers that a policy gets where it sets none.
func (c Config) Defaults() policy.Settings {
	return policy.Settings{
		{Key: policy.KeyCPUs, Value: strconv.Itoa(c.Resources.CPUs)},
		{Key: policy.KeyMemory, Value: c.Resources.Memory.String()},
		{Key: policy.KeyDiskSize, Value: c.DiskSize.String()},
	}
}
