package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/containerd/continuity"
	"github.com/pelletier/go-toml/v2"
)

// The installer's part of containerd's config lies between two marks. A file of
// its own would be simpler, but before 2.0 an import replaces all of a plugin's settings.
const (
	beginMark = "# BEGIN agentvm\n"
	endMark   = "# END agentvm\n"

	version2   = "version = 2\n"
	criPlugin2 = "io.containerd.grpc.v1.cri"
	criPlugin3 = "io.containerd.cri.v1.runtime"

	// backupSuffix marks the last config that worked, from a change until containerd has taken it up.
	backupSuffix = ".before-agentvm"
	// rejectedConfig holds a config that containerd did not run with. Trying it at each
	// restart of the installer would keep the node's runtime down half the time.
	rejectedConfig = "/run/agentvm-rejected-config.toml"
)

var ownBlock = regexp.MustCompile(`(?ms)^# BEGIN agentvm\r?\n.*?^# END agentvm\r?\n?`)

// configureContainerd adds the handler, or with nil removes it, and restarts
// containerd if that changed anything.
func configureContainerd(ctx context.Context, handler []byte) error {
	path := os.Getenv("CONTAINERD_CONFIG")
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	changed, err := withHandler(old, handler)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	good, err := os.ReadFile(path + backupSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		if bytes.Equal(changed, old) {
			return checkCRI(ctx, handler != nil)
		}
		good, err = old, continuity.AtomicWriteFile(path+backupSuffix, old, 0o600)
	}
	if err != nil {
		return err
	}
	if rejected, err := os.ReadFile(rejectedConfig); err == nil && bytes.Equal(rejected, changed) {
		return errors.Join(fmt.Errorf("containerd failed with this config before; remove %s on the node to try again", rejectedConfig), os.Remove(path+backupSuffix))
	}
	if err := applyConfig(ctx, path, changed, handler != nil); err != nil {
		// The node must not be left without a runtime.
		return errors.Join(err, os.WriteFile(rejectedConfig, changed, 0o600),
			applyConfig(context.WithoutCancel(ctx), path, good, false), os.Remove(path+backupSuffix))
	}
	return os.Remove(path + backupSuffix)
}

func applyConfig(ctx context.Context, path string, text []byte, wantHandler bool) error {
	if err := replaceConfig(path, text); err != nil {
		return err
	}
	if err := command(ctx, currentLink+"/bin", os.Getenv("RESTART_COMMAND")); err != nil {
		return err
	}
	return checkCRI(ctx, wantHandler)
}

// replaceConfig keeps the file's mode, since it may hold registry passwords.
func replaceConfig(path string, text []byte) error {
	if len(text) == 0 {
		return os.RemoveAll(path)
	}
	mode := fs.FileMode(0o644)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), continuity.AtomicWriteFile(path, text, mode))
}

type containerdConfig struct {
	Version int
	Plugins map[string]struct {
		Containerd struct{ Runtimes map[string]struct{} }
	}
}

// withHandler returns config with handler in place of any earlier one.
func withHandler(config, handler []byte) ([]byte, error) {
	own := ownBlock.ReplaceAll(config, nil)
	// Settings that were added to a file of the installer's making rely on its version.
	if bytes.HasPrefix(config, []byte(beginMark+version2)) && len(bytes.TrimSpace(own)) > 0 {
		own = append([]byte(version2), own...)
	}
	var parsed containerdConfig
	if err := toml.Unmarshal(own, &parsed); err != nil {
		return nil, err
	}
	for _, plugin := range parsed.Plugins {
		if _, ok := plugin.Containerd.Runtimes["agentvm"]; ok {
			return nil, errors.New("it has a runtime named agentvm outside the installer's marks; remove that")
		}
	}
	if handler == nil {
		return own, nil
	}
	block, plugin := []byte(beginMark), criPlugin2
	switch {
	case len(bytes.TrimSpace(own)) == 0:
		block = append(block, version2...)
	case parsed.Version < 2:
		return nil, errors.New("it is at version 1; convert it with `containerd config migrate`")
	case parsed.Version > 2:
		plugin = criPlugin3
	}
	if len(parsed.Plugins[plugin].Containerd.Runtimes) == 0 {
		// containerd 1.7 forgets its default runtime as soon as another is listed.
		block = fmt.Appendf(block, "[plugins.%q.containerd.runtimes.runc]\nruntime_type = \"io.containerd.runc.v2\"\n", plugin)
	}
	block = append(block, bytes.ReplaceAll(handler, []byte(`plugins."`+criPlugin2), []byte(`plugins."`+plugin))...)
	if len(own) > 0 && !bytes.HasSuffix(own, []byte("\n")) {
		own = append(own, '\n')
	}
	changed := slices.Concat(own, block, []byte(endMark))
	return changed, toml.Unmarshal(changed, &containerdConfig{})
}
