package containers

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/reaper"
)

const (
	crunPath   = "/bin/crun"
	scratchDir = "/run"
	stateDir   = "/run/crun"
)

// Prepare does once what each start of a container would otherwise do.
func Prepare() error {
	// crun starts itself a second time, from a copy, unless its own file is read-only.
	if err := unix.Mount(crunPath, crunPath, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("make crun read-only: %w", err)
	}
	if err := unix.Mount("", crunPath, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""); err != nil {
		return fmt.Errorf("make crun read-only: %w", err)
	}
	// An emulator translates code anew at each address that it is loaded at, which took half of an exec.
	// So crun is always at the same one. It then gives a container the spec's personality.
	const noRandomAddresses = 0x0040000
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_PERSONALITY, noRandomAddresses, 0, 0); errno != 0 {
		return os.NewSyscallError("personality", errno)
	}
	if err := os.Mkdir(stateDir, 0o700); err != nil {
		return err
	}
	if err := os.Mkdir(bundleDir, 0o700); err != nil {
		return err
	}
	return prepareCgroups()
}

// crun runs the program of that name.
type crun struct{ reaper *reaper.Reaper }

// run runs crun to its end. Its standard files, of which any may be nil, pass
// to the process that it makes.
func (c crun) run(stdio *[3]*os.File, args ...string) error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	files := []*os.File{null, null, null}
	for i := range files {
		if stdio != nil && stdio[i] != nil {
			files[i] = stdio[i]
		}
	}
	log, err := scratchFile()
	if err != nil {
		return err
	}
	defer os.Remove(log)
	process, err := c.reaper.Run(crunPath, append([]string{crunPath, "--root", stateDir, "--cgroup-manager=cgroupfs", "--log-format=json", "--log", log}, args...), files)
	if err != nil {
		return err
	}
	if status := process.Wait(); status != 0 {
		return failure(log, status)
	}
	return nil
}

// start does all that `crun start` does for a container without hooks, in a fraction of the time.
func (crun) start(container string) error {
	path := filepath.Join(stateDir, container, "exec.fifo")
	fifo, err := unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENXIO) {
		return errors.New("the container has ended")
	}
	if err != nil {
		return &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fifo)
	if err := unix.Unlink(path); err != nil {
		return &os.PathError{Op: "remove", Path: path, Err: err}
	}
	_, err = unix.Write(fifo, []byte{0})
	return os.NewSyscallError("start the container", err)
}

// spawn runs a crun command that leaves a process behind, and returns that process.
func (c crun) spawn(stdio *[3]*os.File, args []string, container string) (*reaper.Process, error) {
	pidFile, err := scratchFile()
	if err != nil {
		return nil, err
	}
	defer os.Remove(pidFile)
	return c.reaper.Launch(func() (int, error) {
		if err := c.run(stdio, append(args, "--pid-file", pidFile, container)...); err != nil {
			return 0, err
		}
		text, err := os.ReadFile(pidFile)
		if err != nil {
			return 0, err
		}
		return strconv.Atoi(strings.TrimSpace(string(text)))
	})
}

func scratchFile() (string, error) {
	f, err := os.CreateTemp(scratchDir, "crun-")
	if err != nil {
		return "", err
	}
	return f.Name(), f.Close()
}

// failure returns the last error in crun's log.
func failure(log string, status int) error {
	text, _ := os.ReadFile(log) // the status is left to report
	err := fmt.Errorf("crun ended with status %d", status)
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		var entry struct{ Level, Msg string }
		if decoder.Decode(&entry) != nil {
			return err
		}
		if entry.Level == "error" {
			err = errors.New(entry.Msg)
		}
	}
}
