package commands

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/agentvm/agentvm/launcher/inside/tree"
)

// runAs is for a step of a build.
func runAs(args []string) error {
	user, err := tree.LookUp(args[0])
	if err != nil {
		return err
	}
	program, err := exec.LookPath(args[2])
	if err != nil {
		return err
	}
	if err := os.MkdirAll(args[1], 0o755); err != nil {
		return err
	}
	if err := os.Chdir(args[1]); err != nil {
		return err
	}
	if err := syscall.Setgroups(user.Sgids); err != nil {
		return err
	}
	if err := syscall.Setgid(user.Gid); err != nil {
		return err
	}
	if err := syscall.Setuid(user.Uid); err != nil {
		return err
	}
	if err := os.Setenv("HOME", user.Home); err != nil {
		return err
	}
	return syscall.Exec(program, args[2:], os.Environ())
}

const (
	dockerLog      = "/var/log/dockerd.log"
	dockerSocket   = "/var/run/docker.sock"
	dockerPatience = 3 * time.Minute
)

func startDocker([]string) error {
	if err := os.MkdirAll("/var/log", 0o755); err != nil {
		return err
	}
	if err := nestCgroups(); err != nil {
		return err
	}
	log, err := os.Create(dockerLog)
	if err != nil {
		return err
	}
	daemon := exec.Command("dockerd") //nolint:noctx // it runs for as long as the sandbox
	daemon.Stdout, daemon.Stderr, daemon.SysProcAttr = log, log, &syscall.SysProcAttr{Setsid: true}
	if daemon.Env, err = dockerEnv(); err != nil {
		return err
	}
	if err := daemon.Start(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- daemon.Wait() }()
	for deadline := time.Now().Add(dockerPatience); time.Now().Before(deadline) && len(ended) == 0; time.Sleep(100 * time.Millisecond) {
		if dockerAnswers(deadline) {
			return nil
		}
	}
	text, _ := os.ReadFile(dockerLog)
	return fmt.Errorf("dockerd did not start; %s ends with:\n%s", dockerLog, text[max(len(text)-1000, 0):])
}

// dockerAnswers waits for a reply, since dockerd listens long before it serves.
func dockerAnswers(deadline time.Time) bool {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: dockerSocket})
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(deadline) // reading fails if the socket does
	_, _ = conn.Write([]byte("GET /_ping HTTP/1.0\r\n\r\n"))
	status, _ := bufio.NewReader(conn).ReadString('\n')
	return strings.Contains(status, " 200 ")
}

// nestCgroups moves the sandbox's processes down, since a cgroup that has any cannot pass controllers on.
func nestCgroups() error {
	const top = "/sys/fs/cgroup/"
	pids, err := os.ReadFile(top + "cgroup.procs")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(top+"init", 0o755); err != nil {
		return err
	}
	for pid := range strings.FieldsSeq(string(pids)) {
		_ = os.WriteFile(top+"init/cgroup.procs", []byte(pid), 0) // it may have ended
	}
	controllers, err := os.ReadFile(top + "cgroup.controllers")
	if err != nil {
		return err
	}
	return os.WriteFile(top+"cgroup.subtree_control", []byte("+"+strings.Join(strings.Fields(string(controllers)), " +")), 0)
}
