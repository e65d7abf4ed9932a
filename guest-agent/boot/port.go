package boot

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// OpenControlPort opens the serial port to the shim. QEMU announces the port,
// its name and its being connected one after another, with no event for the last.
func OpenControlPort() (*Port, error) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if port := openIfConnected(findPort()); port != nil {
			conn, err := port.SyscallConn()
			return &Port{port, conn}, err
		}
	}
	return nil, fmt.Errorf("no virtio-serial port is named %s", api.ControlPort)
}

func findPort() string {
	names, _ := filepath.Glob("/sys/class/virtio-ports/*/name") // the pattern is valid
	for _, path := range names {
		if name, err := os.ReadFile(path); err == nil && strings.TrimSpace(string(name)) == api.ControlPort {
			return filepath.Join("/dev", filepath.Base(filepath.Dir(path)))
		}
	}
	return ""
}

func openIfConnected(path string) *os.File {
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	// Until the host's side is connected, a read would report the end of the file.
	state := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
	for state[0].Revents&unix.POLLOUT == 0 || state[0].Revents&unix.POLLHUP != 0 {
		if _, err := unix.Poll(state, -1); err != nil || state[0].Revents&unix.POLLHUP != 0 {
			time.Sleep(time.Millisecond)
		}
	}
	return os.NewFile(uintptr(fd), path)
}
