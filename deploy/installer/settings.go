package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/agentvm/agentvm/internal/atomicfile"
	nodeconfig "github.com/agentvm/agentvm/runtime/node"
)

var configDir, configName = filepath.Split(nodeconfig.DefaultPath)

// ownMark starts each file that the installer wrote.
const ownMark = "# From the ConfigMap agentvm-node-config. Changes made here are lost.\n"

// settings are the node config and the node's profiles, by their paths in its directory.
type settings map[string][]byte

// readSettings reads the ConfigMap, in which every key but the config's is a profile.
func readSettings(container fs.FS) (settings, error) {
	keys, err := fs.Glob(container, "node-config/[^.]*")
	wanted := settings{}
	for _, key := range keys {
		name := path.Base(key)
		if path.Ext(name) != ".toml" {
			return nil, fmt.Errorf("the ConfigMap's key %s is not %s, or NAME.toml for a profile", name, configName)
		}
		if name != configName {
			name = path.Join("profiles", name)
		}
		text, readErr := fs.ReadFile(container, key)
		wanted[name], err = append([]byte(ownMark), bytes.TrimPrefix(text, []byte("\ufeff"))...), errors.Join(err, readErr)
	}
	return wanted, err
}

// settingsIn returns those that a directory has.
func settingsIn(dir string) (settings, error) {
	names, _ := fs.Glob(os.DirFS(dir), "profiles/*.*") // the pattern is valid
	found := settings{}
	for _, name := range append(names, configName) {
		if text, err := os.ReadFile(filepath.Join(dir, name)); err == nil {
			found[name] = text
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return found, nil
}

// apply makes s the installer's files in dir. It leaves alone those that it did not write.
func (s settings) apply(dir string) error {
	old, err := settingsIn(dir)
	if err != nil {
		return err
	}
	var stale []string
	for name, text := range old {
		switch ours := bytes.HasPrefix(text, []byte(ownMark)); {
		case !ours && s[name] != nil:
			return fmt.Errorf("the node has its own %s; remove that, or its key in the ConfigMap agentvm-node-config", filepath.Join(configDir, name))
		case ours && s[name] == nil:
			stale = append(stale, filepath.Join(dir, name))
		}
	}
	if err := s.write(dir); err != nil {
		return err
	}
	for _, path := range stale {
		err = errors.Join(err, os.Remove(path))
	}
	_ = os.Remove(filepath.Join(dir, "profiles")) // only if it is empty
	return err
}

func (s settings) write(dir string) error {
	for name, text := range s {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := atomicfile.Write(path, text, 0o644); err != nil {
			return err
		}
	}
	return nil
}
