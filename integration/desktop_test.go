//go:build conformance

package integration

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/integration/world"
)

// desktopUser owns the session. Its servers let no other user in without a cookie.
const desktopUser = 65534

const desktopHome = "/run/desktop"

// asDesktopUser returns a command of the session's.
func asDesktopUser(t *testing.T, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Env = desktopHome, append(os.Environ(), "HOME="+desktopHome, "TMPDIR="+desktopHome)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: desktopUser, Gid: desktopUser}}
	return cmd
}

// startDesktop starts Xvfb, PulseAudio and ssh-agent.
func startDesktop(t *testing.T) {
	t.Helper()
	// X's sockets have a fixed place, in the /tmp that the world shares with the machine.
	if os.Mkdir("/tmp/.X11-unix", 0o755) == nil {
		t.Cleanup(func() { must(t, os.Remove("/tmp/.X11-unix")) })
	}
	must(t, unix.Mount("tmpfs", "/tmp/.X11-unix", "tmpfs", 0, "mode=1777"))
	t.Cleanup(func() { must(t, unix.Unmount("/tmp/.X11-unix", unix.MNT_DETACH)) })
	const dir = desktopHome
	must(t, os.Mkdir(dir, 0o700))
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, os.Chown(dir, desktopUser, desktopUser))
	for name, value := range map[string]string{
		"XDG_RUNTIME_DIR": dir, "XDG_CONFIG_HOME": dir + "/config", "XDG_STATE_HOME": dir + "/state",
		"DBUS_SESSION_BUS_ADDRESS": "unix:path=" + dir + "/none", "DBUS_SYSTEM_BUS_ADDRESS": "unix:path=" + dir + "/none",
		"DISPLAY": ":7", "PULSE_SERVER": "unix:" + dir + "/pulse/native", "SSH_AUTH_SOCK": dir + "/agent",
	} {
		t.Setenv(name, value)
	}
	startServer(t, asDesktopUser(t, "Xvfb", "-displayfd", "1", ":7", "-screen", "0", "200x200x24", "-fbdir", dir, "-noreset"), "/tmp/.X11-unix/X7")
	startServer(t, asDesktopUser(t, "pulseaudio", "-n", "--exit-idle-time=-1", "--realtime=no", "--high-priority=no",
		"-L", "module-null-sink sink_name=null format=s16le rate=8000 channels=1 norewinds=1", "-L", "module-native-protocol-unix"), dir+"/pulse/native")
	startServer(t, asDesktopUser(t, "ssh-agent", "-D", "-a", dir+"/agent"), dir+"/agent")
	startServer(t, asDesktopUser(t, "sh", "-c", "exec parec -d null.monitor --format=s16le --rate=8000 --channels=1 --latency-msec=50 > heard"), dir+"/heard")
	must(t, asDesktopUser(t, "sh", "-ec", "ssh-keygen -q -t ed25519 -N '' -C made-up -f key; ssh-add -q key").Run())
}

func TestConformanceDesktop(t *testing.T) {
	const image, tone = "images.test/desktop:latest", "\x34\x12\xcc\xed"
	begin(t)
	must(t, w.Import(t.Context(), world.ImageSpec{
		Name: image, Programs: []string{"xlogo", "pacat", "ssh-add"}, Files: map[string]string{"tone": strings.Repeat(tone, 8000)},
	}))
	startDesktop(t)
	count := func(file, pattern string) int {
		data, _ := os.ReadFile(desktopHome + "/" + file) // it counts as empty
		return bytes.Count(data, []byte(pattern))
	}
	t.Chdir(t.TempDir())
	id := strings.TrimSpace(execute(t, nil, "sh", "-c", `eval "nerdctl run -d $(agentvm compile --profile desktop-app --socket ssh-agent) $0 \
		xlogo -geometry 100x100+0+0 -bg '#123456' -fg '#abcdef'"`, image).ok().stdout)

	// The framebuffer holds blue, green and red.
	eventually(t, "the logo is on the host's screen", func() bool {
		return count("Xvfb_screen0", "\x56\x34\x12") > 2000 && count("Xvfb_screen0", "\xef\xcd\xab") > 1000
	})
	sh(t, id, "pacat --format=s16le --rate=8000 --channels=1 /tone").ok()
	eventually(t, "the tone has reached the sink", func() bool { return count("heard", tone) > 4000 })
	// -T has the agent sign, and checks the signature.
	sh(t, id, "ssh-add -L > /tmp/key.pub && ssh-add -T /tmp/key.pub && cut -d' ' -f3 /tmp/key.pub").prints("made-up")

	// The game's profile starts on a host that has no controller, and whatever GPU.
	execute(t, nil, "sh", "-c", `eval "nerdctl run --rm --log-driver none $(agentvm compile --profile native-game) $0 ls /tmp/.X11-unix"`, image).prints("X0")
}
