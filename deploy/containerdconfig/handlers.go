// Package containerdconfig adds agentvm's runtime handlers to containerd's config
// and takes them out again, without touching any other byte. It restarts nothing.
package containerdconfig

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/pelletier/go-toml/v2"
)

// agentvm's part of the config lies between two marks. A file of its own would
// be simpler, but before 2.0 an import replaces all of a plugin's settings.
const (
	beginMark = "# BEGIN agentvm\n"
	endMark   = "# END agentvm\n"
	// addedNewline is in the block if the line break before it is agentvm's too.
	addedNewline = "# The text above did not end in a line break.\n"

	version2   = "version = 2\n"
	criPlugin2 = "io.containerd.grpc.v1.cri"
	criPlugin3 = "io.containerd.cri.v1.runtime"
)

var ownBlock = regexp.MustCompile(`(?ms)^# BEGIN agentvm\r?\n.*?^# END agentvm\r?\n?`)

type containerdConfig struct {
	Version int
	Plugins map[string]struct {
		Containerd struct{ Runtimes map[string]struct{} }
	}
}

// WithHandlers returns config with handlers, which are written for version 2, in place
// of any earlier ones. Nil handlers are none. A nil config, given or returned, is no file.
func WithHandlers(config, handlers []byte) ([]byte, error) {
	own := withoutBlock(config)
	var parsed containerdConfig
	if err := toml.Unmarshal(own, &parsed); err != nil {
		return nil, withLine(err)
	}
	for _, plugin := range parsed.Plugins {
		if _, ok := plugin.Containerd.Runtimes["agentvm"]; ok {
			return nil, errors.New("it has a runtime named agentvm outside the marks BEGIN agentvm and END agentvm; remove that")
		}
	}
	if handlers == nil {
		return own, nil
	}
	block, plugin := []byte(beginMark), criPlugin2
	switch {
	case !hasSettings(own):
		block = append(block, version2...)
	case parsed.Version < 2:
		return nil, errors.New("it is at version 1; convert it with `containerd config migrate`")
	case parsed.Version > 2:
		plugin = criPlugin3
	}
	if own != nil && !bytes.HasSuffix(own, []byte("\n")) {
		block = slices.Concat([]byte("\n"), block, []byte(addedNewline))
	}
	if len(parsed.Plugins[plugin].Containerd.Runtimes) == 0 {
		// containerd 1.7 forgets its default runtime as soon as another is listed.
		block = fmt.Appendf(block, "[plugins.%q.containerd.runtimes.runc]\nruntime_type = \"io.containerd.runc.v2\"\n", plugin)
	}
	block = append(block, bytes.ReplaceAll(handlers, []byte(`plugins."`+criPlugin2), []byte(`plugins."`+plugin))...)
	changed := slices.Concat(own, block, []byte(endMark))
	return changed, toml.Unmarshal(changed, &containerdConfig{})
}

// withoutBlock returns the user's own text, or nil if the file was made for the block.
func withoutBlock(config []byte) []byte {
	block := ownBlock.Find(config)
	switch len(block) {
	case 0:
		return config
	case len(config):
		return nil
	}
	own := append([]byte{}, ownBlock.ReplaceAll(config, nil)...)
	if bytes.HasSuffix(config, block) && bytes.Contains(block, []byte(addedNewline)) {
		own = bytes.TrimSuffix(own, []byte("\n"))
	}
	// Settings that were added since rely on the block's version.
	if bytes.HasPrefix(block, []byte(beginMark+version2)) && hasSettings(own) {
		own = append([]byte(version2), own...)
	}
	return own
}

// DisablesCRI reports whether a config leaves containerd without a use for handlers, as Docker's does.
func DisablesCRI(config []byte) bool {
	var parsed struct {
		Disabled []string `toml:"disabled_plugins"`
	}
	return toml.Unmarshal(config, &parsed) == nil && slices.ContainsFunc(parsed.Disabled, func(name string) bool {
		return name == "cri" || name == criPlugin2 || name == criPlugin3
	})
}

func hasSettings(text []byte) bool {
	var settings map[string]any
	return toml.Unmarshal(text, &settings) != nil || len(settings) > 0
}

func withLine(err error) error {
	var syntax *toml.DecodeError
	if !errors.As(err, &syntax) {
		return err
	}
	line, _ := syntax.Position()
	return fmt.Errorf("line %d: %w", line, err)
}
