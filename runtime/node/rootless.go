package node

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/defaults"
	"github.com/moby/sys/userns"
)

// UserDir is one of a user's XDG directories.
type UserDir struct{ variable, inHome string }

// The directories of a rootless node.
var (
	UserConfig = UserDir{"XDG_CONFIG_HOME", ".config"}
	UserData   = UserDir{"XDG_DATA_HOME", ".local/share"}
	UserState  = UserDir{"XDG_STATE_HOME", ".local/state"}
	UserCache  = UserDir{"XDG_CACHE_HOME", ".cache"}
)

// Path returns that of a name in agentvm's part of the directory.
func (d UserDir) Path(name string) (string, error) {
	base := os.Getenv(d.variable)
	if !filepath.IsAbs(base) {
		base = filepath.Join(os.Getenv("HOME"), d.inHome)
	}
	if !filepath.IsAbs(base) {
		return "", fmt.Errorf("neither %s nor HOME is set to an absolute path", d.variable)
	}
	return filepath.Join(base, "agentvm", name), nil
}

func (d UserDir) has(name string) bool {
	path, err := d.Path(name)
	if err == nil {
		_, err = os.Lstat(path)
	}
	return err == nil
}

// userConfigName is not config.toml, which is the user's policy.
const userConfigName = "node.toml"

// PrivateRoot names, in [UserData], the root of a user's private containerd.
const PrivateRoot = "containerd"

// InRootlessKit reports whether this process is root only in a user's own namespace.
func InRootlessKit() bool {
	return os.Getenv("ROOTLESSKIT_STATE_DIR") != "" && userns.RunningInUserNS()
}

// Rootless reports whether this process's sandboxes are those of a user's own containerd.
// The shim there and the user's commands get the same answer.
func Rootless() bool {
	if os.Geteuid() == 0 {
		return InRootlessKit()
	}
	if info, err := os.Stat(strings.TrimPrefix(os.Getenv("CONTAINERD_ADDRESS"), "unix://")); err == nil {
		return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
	}
	// A user who has neither reaches the system's containerd through sudo, or has run nothing yet.
	if !UserData.has(PrivateRoot) && !UserConfig.has(userConfigName) {
		return false
	}
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(context.Background(), "unix", defaults.DefaultAddress)
	if err == nil {
		conn.Close()
	}
	return err != nil
}

// usualPath returns where the config is if nothing names one.
func usualPath() string {
	if path, err := UserConfig.Path(userConfigName); err == nil && UserConfig.has(userConfigName) && Rootless() {
		return path
	}
	return DefaultPath
}

// editablePath returns where a setting should go. A user's own file would hide the system's, if there is that.
func (c Config) editablePath() string {
	_, missing := os.Stat(c.Path)
	if path, err := UserConfig.Path(userConfigName); err == nil && missing != nil && Rootless() {
		return path
	}
	return c.Path
}

// useUserDirs moves what a node keeps to the user's directories.
func (c *Config) useUserDirs() (err error) {
	if c.TemplateDir, err = UserCache.Path("templates"); err != nil {
		return err
	}
	if c.HeldDir, err = UserState.Path("held"); err != nil {
		return err
	}
	c.Audit.Dir, err = UserState.Path("audit")
	return err
}
