// Package world is a private machine for tests, benchmarks and the example: its
// own containerd, a mock internet, and no route to the real one.
//
// It lives in new network, mount, PID, IPC and UTS namespaces. When its first
// process ends, the kernel takes everything else with it.
package world

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"
)

// nestedVariable is set in the nested test host.
const nestedVariable = "WORLD_NESTED"

// These variables lead a program through its three stages.
const (
	scratchVariable = "WORLD_SCRATCH"
	insideVariable  = "WORLD_INSIDE"
)

// Adopt is the environment in which Enter takes the machine as it is for a world.
// It is for the nested test host, which is made to be thrown away.
func Adopt(scratch string) []string {
	return []string{insideVariable + "=1", nestedVariable + "=1", scratchVariable + "=" + scratch}
}

// Enter runs the program again inside a new world, and returns only there.
func Enter() {
	var (
		status int
		err    error
	)
	switch {
	case os.Getenv(insideVariable) != "":
		return
	case os.Getenv(scratchVariable) != "" && os.Getpid() == 1:
		status, err = runInit()
	default:
		status, err = runOutside()
	}
	if err != nil {
		logrus.Fatal(err)
	}
	os.Exit(status)
}

func again(variable string) *exec.Cmd {
	cmd := exec.CommandContext(context.Background(), "/proc/self/exe", os.Args[1:]...)
	cmd.Args[0] = os.Args[0]
	cmd.Env = append(os.Environ(), variable)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd
}

func runOutside() (int, error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("making namespaces needs root")
	}
	// Unlike /tmp, this is on a disk, as containerd's and users' files are.
	scratch, err := os.MkdirTemp("/var/tmp", "agentvm-world-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(scratch)
	defer RemoveCgroups(filepath.Base(scratch))

	runtime.LockOSThread() // for Pdeathsig
	cmd := again(scratchVariable + "=" + scratch)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
		Pdeathsig:  syscall.SIGKILL,
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("make the namespaces: %w", err)
	}
	context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })
	_ = cmd.Wait() // the status tells
	return cmd.ProcessState.ExitCode() & 0xff, nil
}

// runInit is the world's PID 1. It reaps the shims, which their starters orphan.
func runInit() (int, error) {
	if err := mountPrivateTrees(); err != nil {
		return 0, err
	}
	cmd := again(insideVariable + "=1")
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		if pid == cmd.Process.Pid {
			return status.ExitStatus() & 0xff, nil
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			return 0, err
		}
	}
}
