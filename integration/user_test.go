//go:build integration

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The unprivileged user, who exists only in the world's /etc.
const (
	userName = "agentvm-tester"
	userID   = 54321
	// userGroup is a supplementary one.
	userGroup = 54322
	// firstSubID starts the user's subordinate ids.
	firstSubID = 3_000_000
)

// account is that user's. bin holds agentvm, its shim and this test binary, and is not on the user's PATH.
type account struct {
	t                             *testing.T
	home, runtimeDir, bin, groups string
}

// newAccount makes the user until the test ends, and then stops the user's containerd. Call it after begin.
func newAccount(t *testing.T) *account {
	t.Helper()
	top := t.TempDir() // the checkout may be out of the user's reach
	u := &account{t: t, home: top + "/home", runtimeDir: fmt.Sprint("/run/user/", userID), bin: top + "/bin", groups: fmt.Sprint(userGroup)}
	self, err := os.Executable()
	must(t, err)
	// A template's key has the ctime of agentvm's files, which a hard link from another world would change. So those are copied.
	execute(t, nil, "sh", "-ec", `cd "$0"; chmod 711 . .. ../..; mkdir -p bin tools share/agentvm /run/user
		put() { ln "$1" "$2" 2>/dev/null || cp "$1" "$2"; }
		cp "$1"/bin/* bin; cp "$1"/share/agentvm/* share/agentvm
		for f in containerd ctr containerd-shim-runc-v2; do put "$1/tools/bin/$f" tools; done
		put "$2" bin/`+userClient+`; install -d -m 700 -o $3 -g $3 home "$4"`, top, w.Output, self, fmt.Sprint(userID), u.runtimeDir).ok()
	ids := fmt.Sprintf("%s:%d:65536\n", userName, firstSubID)
	for file, line := range map[string]string{
		"/etc/passwd": fmt.Sprintf("%s:x:%d:%[2]d::%s:/bin/sh\n", userName, userID, u.home),
		"/etc/group":  fmt.Sprintf("%s:x:%d:\n", userName, userID),
		"/etc/subuid": ids, "/etc/subgid": ids,
	} {
		before, _ := os.ReadFile(file) // the last two can be missing
		write(t, file, string(before)+line)
		t.Cleanup(func() { write(t, file, string(before)) })
	}
	if group := execute(t, nil, "stat", "-c", "%g", "/dev/kvm"); group.status == 0 && group.stdout != "0\n" {
		u.groups += "," + strings.TrimSpace(group.stdout)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the private containerd's log ends with:\n%s", execute(t, nil, "tail", "-n", "30", u.runtimeDir+"/agentvm/containerd.log").stdout)
		}
		asUser(u, userClient, "stop").prints()
		must(t, os.RemoveAll(u.runtimeDir))
	})
	return u
}

// command returns the command line that runs a program as the user, with only a login's environment.
// args can start with more variables.
func (u *account) command(args ...string) []string {
	args = slices.Clone(args)
	program := slices.IndexFunc(args, func(arg string) bool { return !strings.Contains(arg, "=") })
	if _, err := os.Stat(filepath.Join(u.bin, args[program])); err == nil {
		args[program] = filepath.Join(u.bin, args[program])
	}
	return append([]string{
		"setpriv", fmt.Sprint("--reuid=", userID), fmt.Sprint("--regid=", userID), "--groups=" + u.groups,
		"env", "-i", "-C", u.home, "HOME=" + u.home, "XDG_RUNTIME_DIR=" + u.runtimeDir, "PATH=" + u.path(),
	}, args...)
}

func (u *account) path() string { return filepath.Dir(u.bin) + "/tools:/usr/bin:/bin" }

// asUser runs a program as the user, in the user's home.
func asUser(u *account, args ...string) result {
	u.t.Helper()
	command := u.command(args...)
	return execute(u.t, nil, command[0], command[1:]...)
}

// socket is that of the user's private containerd.
func (u *account) socket() string { return u.runtimeDir + "/agentvm/containerd.sock" }

// log returns what that containerd and its shims have logged.
func (u *account) log() string {
	text, _ := os.ReadFile(u.runtimeDir + "/agentvm/containerd.log") // empty before the first start
	return string(text)
}
