package keeper

import (
	"encoding/json"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/runtime/paths"
)

const (
	socketName = "keeper.sock"
	listenerFD = 3
	patience   = 30 * time.Second
)

// atSocket calls f with an address that is short enough, wherever the directory is.
func atSocket[T any](path, name string, f func(network string, address *net.UnixAddr) (T, error)) (result T, err error) {
	dir, err := os.Open(path)
	if err != nil {
		return result, err
	}
	defer dir.Close()
	return f("unix", &net.UnixAddr{Name: paths.OfFD(dir.Fd()) + "/" + name})
}

// listenAt replaces the socket of an earlier keeper.
func listenAt(dir, name string) (*net.UnixListener, error) {
	_ = os.Remove(filepath.Join(dir, name)) // listening says what is in the way
	listener, err := atSocket(dir, name, net.ListenUnix)
	if err == nil {
		listener.SetUnlinkOnClose(false)
	}
	return listener, err
}

// Ask fails if the sandbox has no keeper.
func Ask(place project.Place, r Request) (reply Reply, err error) {
	conn, err := atSocket(string(place), socketName, func(network string, address *net.UnixAddr) (*net.UnixConn, error) {
		return net.DialUnix(network, nil, address)
	})
	if err != nil {
		return reply, err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return reply, err
	}
	if err := json.NewEncoder(conn).Encode(r); err != nil {
		return reply, err
	}
	return reply, json.NewDecoder(conn).Decode(&reply)
}

// Start runs this program with arguments that lead it to [Serve]. It can be asked at once.
func Start(place project.Place, args ...string) error {
	listener, err := listenAt(string(place), socketName)
	if err != nil {
		return err
	}
	defer listener.Close()
	socket, err := listener.File()
	log, logErr := os.Create(place.Path("keeper.log"))
	defer socket.Close()
	defer log.Close()
	if err := errors.Join(err, logErr); err != nil {
		return err
	}
	// It needs none of the user's variables, among which are secrets.
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: append([]string{"agentvm"}, args...), Dir: "/", Env: []string{},
		Stderr: log, ExtraFiles: []*os.File{socket}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }()
	return nil
}
