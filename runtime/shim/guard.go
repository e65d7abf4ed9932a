package shim

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/runtime/bundle"
	"github.com/agentvm/agentvm/runtime/fdpass"
)

// A guard is a process that cleans up after a shim that dies before its first
// Create has succeeded. containerd makes its delete call then too, but removes
// the bundle at the same moment, and the call may find nothing to go by.
const guardName = "agentvm-guard"

// The guard inherits the bundle's files, and the shim the pipe to the guard.
const (
	guardSpecFD = 3
	guardDebtFD = 4
	shimGuardFD = 4
)

// startGuard returns the pipe that the shim must inherit.
func startGuard(ctx context.Context, b *bundle.Bundle, address string) (*os.File, error) {
	spec, specErr := os.Open(b.Path(bundle.SpecFile))
	debt, debtErr := b.OpenDebt()
	reader, writer, pipeErr := os.Pipe()
	defer fdpass.Close(spec, debt, reader)
	cmd := exec.CommandContext(context.WithoutCancel(ctx), "/proc/self/exe", b.ID, address)
	cmd.Args[0], cmd.Dir, cmd.Stdin, cmd.ExtraFiles = guardName, "/", reader, []*os.File{spec, debt}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err := errors.Join(specErr, debtErr, pipeErr)
	if err == nil {
		err = cmd.Start()
	}
	return writer, err
}

// guardDismisser returns what tells the guard, once, that it is not needed.
func guardDismisser() func() {
	syscall.CloseOnExec(shimGuardFD)
	pipe := os.NewFile(shimGuardFD, "guard")
	return sync.OnceFunc(func() {
		_, _ = pipe.Write([]byte{0}) // fails if someone has killed it
		pipe.Close()
	})
}

// dispatchGuard runs the guard, if this process was started as one.
func dispatchGuard() {
	if os.Args[0] != guardName {
		return
	}
	if _, err := os.Stdin.Read(make([]byte, 1)); errors.Is(err, io.EOF) {
		if err := cleanUpAsGuard(context.Background(), os.Args[1], os.Args[2]); err != nil {
			logrus.Fatal(err)
		}
	}
	os.Exit(0)
}

func cleanUpAsGuard(ctx context.Context, id, address string) error {
	// Hooks read the bundle, so they are given a copy.
	dir, err := os.MkdirTemp("", guardName)
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	spec, err := io.ReadAll(os.NewFile(guardSpecFD, "spec"))
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, bundle.SpecFile), spec, 0o600); err != nil {
		return err
	}
	b, err := bundle.Load(id, dir)
	if err != nil {
		return err
	}
	removeRemains(ctx, b, address)
	syscall.CloseOnExec(guardDebtFD)
	return b.PayDebt(ctx, os.NewFile(guardDebtFD, "debt"))
}
