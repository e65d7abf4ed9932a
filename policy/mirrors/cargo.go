package mirrors

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/configfile"
	"github.com/agentvm/agentvm/policy/hosttool"
)

// defaultSource is cargo's name for its public registry: the domain, with a dash for the dot.
const defaultSource = "crates-io"

type cargoConfig struct {
	Source map[string]struct {
		Registry    string
		ReplaceWith string `toml:"replace-with"`
	}
	Registries map[string]struct{ Index string }
}

// cargo has no command that prints its settings. Where a registry keeps its
// downloads, and where the public one is at all, only its cache says.
func cargo(_ context.Context, tools hosttool.Runner) ([]string, error) {
	var indexes []string
	home := filepath.Join(os.Getenv("HOME"), ".cargo")
	for _, entry := range tools.Environ() {
		switch name, value, _ := strings.Cut(entry, "="); {
		case name == "CARGO_HOME":
			home = cmp.Or(value, home)
		case strings.HasPrefix(name, "CARGO_REGISTRIES_") && strings.HasSuffix(name, "_INDEX"):
			indexes = append(indexes, value)
		}
	}
	config, err := readCargoConfig(home)
	if err != nil {
		return nil, err
	}
	for _, source := range config.Source {
		indexes = append(indexes, source.Registry)
	}
	for _, registry := range config.Registries {
		indexes = append(indexes, registry.Index)
	}
	urls, needsPublic := slices.Clone(indexes), config.Source[defaultSource].ReplaceWith == ""
	// The cache also has whatever registries a project has named. Those do not count.
	foundPublic := false
	for host, downloads := range cachedRegistries(home) {
		_, domain, _ := strings.Cut(host, ".")
		if needsPublic && strings.Replace(domain, ".", "-", 1) == defaultSource && strings.Contains(domain, ".") {
			urls, foundPublic = append(urls, "https://"+host, downloads), true
		} else if slices.ContainsFunc(indexes, func(index string) bool { u, err := url.Parse(index); return err == nil && u.Hostname() == host }) {
			urls = append(urls, downloads)
		}
	}
	if needsPublic && !foundPublic {
		return nil, fmt.Errorf("%s has no mirror, and cargo has not fetched anything yet", home)
	}
	return urls, nil
}

func readCargoConfig(home string) (config cargoConfig, err error) {
	// That is cargo's own order.
	for _, name := range []string{"config", "config.toml"} {
		path := filepath.Join(home, name)
		data, err := configfile.Read(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			data, err = configfile.Text(path, data)
		}
		if err == nil {
			err = toml.Unmarshal(data, &config)
		}
		if err != nil {
			return config, fmt.Errorf("%s: %w", path, err)
		}
		break
	}
	return config, nil
}

// cachedRegistries maps the host of each index to the URL of its downloads.
func cachedRegistries(home string) map[string]string {
	registries := map[string]string{}
	paths, _ := filepath.Glob(policy.QuotePattern(home) + "/registry/index/*-*/config.json") // the pattern is valid
	for _, path := range paths {
		var index struct{ DL string }
		if data, err := configfile.Read(path); err == nil && json.Unmarshal(data, &index) == nil {
			name := filepath.Base(filepath.Dir(path))
			registries[name[:strings.LastIndex(name, "-")]] = index.DL
		}
	}
	return registries
}
