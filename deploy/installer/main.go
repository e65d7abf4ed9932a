// The installer is the container of deploy/daemonset.yaml. It installs agentvm
// on its node, or removes it, and then waits. Each step may be run again.
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
)

// readyFile is in the container once the work is done.
const readyFile = "ready"

func main() {
	if len(os.Args) > 1 && os.Args[1] == "ready" {
		if _, err := os.Stat("/" + readyFile); err != nil {
			os.Exit(1)
		}
		return
	}
	if err := run(); err != nil {
		logrus.Fatal(err)
	}
}

// installer works in the node's root, with what it took from the container's.
type installer struct {
	release fs.FS
	// handler is the text for containerd's config.
	handler  []byte
	settings settings
	node     *node
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	container, err := os.OpenRoot("/")
	if err != nil {
		return err
	}
	i, err := newInstaller(container)
	if err != nil {
		return err
	}
	if err := syscall.Chroot("/proc/1/root"); err != nil {
		return fmt.Errorf("enter the node's root, which takes hostPID and privileged: %w", err)
	}
	if err := os.Chdir("/"); err != nil {
		return fmt.Errorf("enter the node's root, which takes hostPID and privileged: %w", err)
	}
	switch action := os.Getenv("ACTION"); action {
	case "install":
		err = i.install(ctx)
	case "uninstall":
		err = i.uninstall(ctx)
	default:
		err = fmt.Errorf("ACTION is %q, not install or uninstall", action)
	}
	if err != nil {
		return err
	}
	logrus.Info("done")
	if err := container.WriteFile(readyFile, nil, 0o644); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func newInstaller(container *os.Root) (*installer, error) {
	release, releaseErr := fs.Sub(container.FS(), "agentvm/release")
	handler, handlerErr := container.ReadFile("agentvm/containerd.toml")
	wanted, configErr := readSettings(container.FS())
	n, nodeErr := ownNode()
	return &installer{release: release, handler: handler, settings: wanted, node: n}, errors.Join(releaseErr, handlerErr, configErr, nodeErr)
}

func (i *installer) install(ctx context.Context) error {
	dir, err := unpackRelease(i.release)
	if err != nil {
		return err
	}
	// A node that cannot run the release, with the new config, stays as it is.
	if err := i.examine(ctx, dir); err != nil {
		return err
	}
	if err := i.settings.apply(configDir); err != nil {
		return err
	}
	if err := activateRelease(dir); err != nil {
		return err
	}
	if err := configureContainerd(ctx, i.handler); err != nil {
		return err
	}
	return i.node.setReady(ctx, true)
}

// examine runs the release's doctor, on a copy of the node's config as it would be.
func (i *installer) examine(ctx context.Context, release string) error {
	candidate, err := os.MkdirTemp("/run", "agentvm-candidate")
	if err != nil {
		return err
	}
	defer os.RemoveAll(candidate)
	own, err := settingsIn(configDir)
	if err != nil {
		return err
	}
	if err := own.write(candidate); err != nil {
		return err
	}
	if err := i.settings.apply(candidate); err != nil {
		return err
	}
	config := filepath.Join(candidate, configName)
	if _, err := os.Stat(config); err != nil {
		config = os.DevNull
	}
	return command(ctx, filepath.Join(release, "bin"), `agentvm doctor --config "$1"`, config)
}

func (i *installer) uninstall(ctx context.Context) error {
	if err := i.node.setReady(ctx, false); err != nil {
		return err
	}
	// containerd needs the handler and the shim to stop a pod.
	for logged := false; sandboxesRun(); logged = true {
		if !logged {
			logrus.Info("waiting for the node's agentvm pods to be deleted")
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Second):
		}
	}
	if err := configureContainerd(ctx, nil); err != nil {
		return err
	}
	if err := (settings{}).apply(configDir); err != nil {
		return err
	}
	return os.RemoveAll(installDir)
}

// command runs a shell command on the node, with bin first on its PATH.
func command(ctx context.Context, bin, script string, args ...string) error {
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", script, "sh"}, args...)...)
	cmd.Env = append(os.Environ(), "PATH="+bin+":"+os.Getenv("PATH")+":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", script, err)
	}
	return nil
}
