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

	criPlugin2 = "io.containerd.grpc.v1.cri"
	criPlugin3 = "io.containerd.cri.v1.runtime"

	// restartOwed exists from a change of the config until containerd has restarted.
	restartOwed = "/run/agentvm-restart-containerd"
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
	if !bytes.Equal(changed, old) {
		if err := errors.Join(os.WriteFile(restartOwed, nil, 0o600), replaceConfig(path, changed)); err != nil {
			return err
		}
	}
	if _, err := os.Stat(restartOwed); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	restart := func() error { return command(ctx, currentLink+"/bin", os.Getenv("RESTART_COMMAND")) }
	if err := restart(); err != nil {
		// The node must not be left without a runtime.
		return errors.Join(err, replaceConfig(path, old), restart())
	}
	return os.Remove(restartOwed)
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
	if handler == nil {
		return own, nil
	}
	var parsed containerdConfig
	if err := toml.Unmarshal(own, &parsed); err != nil {
		return nil, err
	}
	block, plugin := []byte(beginMark), criPlugin2
	switch {
	case len(bytes.TrimSpace(own)) == 0:
		block = append(block, "version = 2\n"...)
	case parsed.Version < 2:
		return nil, errors.New("it is at version 1; convert it with `containerd config migrate`")
	case parsed.Version > 2:
		plugin = criPlugin3
	}
	runtimes := parsed.Plugins[plugin].Containerd.Runtimes
	if _, ok := runtimes["agentvm"]; ok {
		return nil, errors.New("it has a runtime named agentvm already; remove that")
	}
	if len(runtimes) == 0 {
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
