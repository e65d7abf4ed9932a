package containers

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/guest-agent/api/filecopy"
	"github.com/agentvm/agentvm/guest-agent/reaper"
)

// spawnCopier starts the agent's own binary for an exec of `agentvm cp`, so that the image needs no tools.
func (s *Service) spawnCopier(stdio *[3]*os.File, spec *specs.Process, container string) (*reaper.Process, error) {
	first, err := s.get(container, "")
	if err != nil {
		return nil, err
	}
	argv := append([]string{filecopy.Command, fmt.Sprintf("/proc/%d/root", first.Pid), fmt.Sprint(spec.User.UID), fmt.Sprint(spec.User.GID)}, spec.Args...)
	return s.crun.reaper.Run("/proc/self/exe", argv, stdio[:])
}

// DispatchCopier returns at once, unless this process was started to copy.
func DispatchCopier() {
	if os.Args[0] != filecopy.Command {
		return
	}
	if err := runCopier(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// runCopier sees what the container does: its mounts, and its meaning of each link.
func runCopier(args []string) error {
	if len(args) < 5 {
		return errors.New("no path to copy was given")
	}
	root, direction, file := args[0], args[3], "/"+strings.TrimLeft(args[4], "/")
	uid, uidErr := strconv.Atoi(args[1])
	gid, gidErr := strconv.Atoi(args[2])
	if err := errors.Join(uidErr, gidErr); err != nil {
		return err
	}
	if err := os.NewSyscallError("chroot", unix.Chroot(root)); err != nil {
		return err
	}
	if err := unix.Chdir("/"); err != nil {
		return err
	}
	switch {
	case direction == filecopy.Send:
		return send(file)
	case direction == filecopy.Receive && len(args) == 6:
		return receive(file, args[5], filecopy.Owner{UID: uid, GID: gid})
	}
	return fmt.Errorf("cannot copy with the arguments %q", args[3:])
}

func send(source string) error {
	parent, name := path.Split(source)
	if filecopy.MeansDirectory(source) {
		parent, name = source, "."
	}
	dir, err := unix.Open(parent, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	return filecopy.Pack(os.Stdout, dir, name, func(file string) { fmt.Fprintf(os.Stderr, "skipped %q\n", file) })
}

func receive(destination, name string, owner filecopy.Owner) (err error) {
	unix.Umask(0)
	to := filecopy.Target{Name: name, Owner: &owner}
	if to.Dir, err = unix.Open(destination, unix.O_PATH|unix.O_DIRECTORY, 0); err != nil {
		var parent string
		parent, to.Name = path.Split(strings.TrimRight(strings.TrimSuffix(destination, "/."), "/"))
		to.OnlyDirectory = filecopy.MeansDirectory(destination)
		if to.Dir, err = unix.Open(parent, unix.O_PATH|unix.O_DIRECTORY, 0); err != nil {
			return fmt.Errorf("%s: %w", parent, err)
		}
	}
	return filecopy.Unpack(bufio.NewReaderSize(os.Stdin, api.BulkBytes), to)
}
