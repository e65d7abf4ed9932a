//go:build integration

package integration

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// greeterSocket makes a socket that only its owner can use. It tells each client its uid.
func greeterSocket(t *testing.T, dir string, owner int) string {
	t.Helper()
	path := filepath.Join(dir, "s")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	must(t, os.Chown(path, owner, owner))
	must(t, os.Chmod(path, 0o600))
	go func() {
		for {
			conn, err := listener.AcceptUnix()
			if err != nil {
				return
			}
			go greet(conn)
		}
	}()
	return path
}

func greet(conn *net.UnixConn) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if _, readErr := bufio.NewReader(conn).ReadString('\n'); err != nil || readErr != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			fmt.Fprintln(conn, "hello to", peer.Uid)
		}
	})
}

func TestSockets(t *testing.T) {
	begin(t)
	dir := tree(t, nil)
	socket := greeterSocket(t, dir, 1000)
	mount, grant := "--volume="+socket+":/granted", annotation("sockets", "/granted,/v/s,/w/s")

	// A grant without the launcher's mount does nothing, even for a socket in a volume.
	id := box(t, agentvm, grant, mount, "-v", dir+":/v", "-v", dir+":/w", "-v", socket+":/w/s", tools)
	sh(t, id, "probe unix-get /granted; probe unix-get /w/s; probe unix-get /v/s 2>&1 | grep -o refused").prints("hello to 1000", "hello to 1000", "refused")
	if strings.Count(process(t, qemuProcess).Read("cmdline"), "pcie-root-port") != 1 {
		t.Error("a sandbox without a device grant has more slots than the share's, which slow its boot")
	}
	// More clients than may be connected at once.
	sh(t, id, "probe unix-crowd /granted").prints("300 answers")

	// What was mounted stays what is reached.
	must(t, os.Remove(socket))
	greeterSocket(t, dir, 2000)
	sh(t, id, "probe unix-get /granted").prints("hello to 1000")

	// The host's kernel judges the container's user, as under runc.
	const ask = "probe unix-get /granted 2>/dev/null | grep hello || echo refused"
	for user, want := range map[string]string{"2000": "hello to 2000", "3000": "refused"} {
		compareWithRunc(t, func(runtime string) result {
			return nerdctl(t, runArgs(runtime, grant, mount, "--user", user, tools, "sh", "-c", ask)...)
		}).prints(want)
	}
	run(t, mount, annotation("sockets", "x11"), busybox, "true").fails("/granted", "does not grant", "io.agentvm.sockets")
}

func TestSocketUnderCeiling(t *testing.T) {
	begin(t)
	listed, other := greeterSocket(t, t.TempDir(), 0), greeterSocket(t, t.TempDir(), 0)
	write(t, "/etc/agentvm/profiles/sockets.toml", fmt.Sprintf("devices.sockets = [%q]", listed))
	defer os.Remove("/etc/agentvm/profiles/sockets.toml")
	must(t, w.SetNodeConfig("trust.default = 'collaborator'\ntrust.collaborator.ceiling = 'sockets'"))
	grant := annotation("sockets", listed)
	run(t, grant, "-v", listed+":"+listed, tools, "probe", "unix-get", listed).prints("hello to 0")
	run(t, grant, "-v", other+":"+listed, tools, "true").fails(other, "not allowed by the collaborator tier's ceiling")
}
