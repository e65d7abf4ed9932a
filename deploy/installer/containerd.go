package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/agentvm/agentvm/deploy/containerdconfig"
	"github.com/agentvm/agentvm/internal/atomicfile"
)

const (
	// backupSuffix marks the last config that worked, from a change until containerd has taken it up.
	backupSuffix = ".before-agentvm"
	// rejectedConfig holds a config that containerd did not run with. Trying it at each
	// restart of the installer would keep the node's runtime down half the time.
	rejectedConfig = "/run/agentvm-rejected-config.toml"
)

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
	changed, err := containerdconfig.WithHandlers(old, handler)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	good, err := os.ReadFile(path + backupSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		if bytes.Equal(changed, old) {
			return checkCRI(ctx, handler != nil)
		}
		good, err = old, atomicfile.Write(path+backupSuffix, old, 0o600)
	}
	if err != nil {
		return err
	}
	if len(good) == 0 {
		good = nil // the backup of no file
	}
	if rejected, err := os.ReadFile(rejectedConfig); err == nil && bytes.Equal(rejected, changed) {
		refusal := fmt.Errorf("containerd failed with this config before; remove %s on the node to try again", rejectedConfig)
		if bytes.Equal(old, good) {
			return errors.Join(refusal, os.Remove(path+backupSuffix)) // independent: it cleans up
		}
		return errors.Join(refusal, restoreConfig(ctx, path, good)) // independent: the last attempt to do so failed
	}
	if err := applyConfig(ctx, path, changed, handler != nil); err != nil {
		// independent: the node must not be left without a runtime
		return errors.Join(err, atomicfile.Write(rejectedConfig, changed, 0o600), restoreConfig(ctx, path, good))
	}
	return os.Remove(path + backupSuffix)
}

// restoreConfig keeps the backup until containerd runs with it again.
func restoreConfig(ctx context.Context, path string, good []byte) error {
	if err := applyConfig(context.WithoutCancel(ctx), path, good, false); err != nil {
		return err
	}
	return os.Remove(path + backupSuffix)
}

func applyConfig(ctx context.Context, path string, text []byte, wantHandler bool) error {
	if err := containerdconfig.Replace(path, text); err != nil {
		return err
	}
	if err := command(ctx, currentLink+"/bin", os.Getenv("RESTART_COMMAND")); err != nil {
		return err
	}
	return checkCRI(ctx, wantHandler)
}
