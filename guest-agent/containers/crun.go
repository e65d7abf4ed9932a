package containers

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/agentvm/agentvm/guest-agent/reaper"
)

const (
	crunPath   = "/bin/crun"
	scratchDir = "/run"
)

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
	process, err := c.reaper.Launch(func() (int, error) {
		argv := append([]string{crunPath, "--cgroup-manager=cgroupfs", "--log-format=json", "--log", log}, args...)
		p, err := os.StartProcess(crunPath, argv, &os.ProcAttr{Files: files})
		if err != nil {
			return 0, err
		}
		pid := p.Pid
		return pid, p.Release()
	})
	if err != nil {
		return err
	}
	if status := process.Wait(); status != 0 {
		return failure(log, status)
	}
	return nil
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
