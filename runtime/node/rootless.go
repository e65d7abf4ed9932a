package node

import (
	"context"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/defaults"
	"github.com/moby/sys/userns"

	"github.com/agentvm/agentvm/policy/xdg"
)

// userConfigName is not config.toml, which is the user's policy.
const userConfigName = "node.toml"

// PrivateRoot names, in [xdg.Data], the root of a user's private containerd.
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
	if !xdg.Data.Has(PrivateRoot) && !xdg.Config.Has(userConfigName) {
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
	if path, err := xdg.Config.Path(userConfigName); err == nil && xdg.Config.Has(userConfigName) && Rootless() {
		return path
	}
	return DefaultPath
}

// editablePath returns where a setting should go. A user's own file would hide the system's, if there is that.
func (c Config) editablePath() string {
	_, missing := os.Stat(c.Path)
	if path, err := xdg.Config.Path(userConfigName); err == nil && missing != nil && Rootless() {
		return path
	}
	return c.Path
}

// useUserDirs moves what a node keeps to the user's directories.
func (c *Config) useUserDirs() (err error) {
	if c.TemplateDir, err = xdg.Cache.Path("templates"); err != nil {
		return err
	}
	if c.HeldDir, err = xdg.State.Path("held"); err != nil {
		return err
	}
	if c.Undo.Dir, err = xdg.State.Path("undo"); err != nil {
		return err
	}
	c.Audit.Dir, err = xdg.State.Path("audit")
	return err
}
