package compile

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/policy"
)

func compileIn(t *testing.T, dirName, text string) (dir string, flags Flags, err error) {
	t.Helper()
	dir = filepath.Join(t.TempDir(), dirName)
	p, err := policy.Parse(policy.FileName, []byte(text))
	if err == nil {
		err = os.Mkdir(dir, 0o755)
	}
	if err != nil {
		t.Fatal(err)
	}
	flags, err = Nerdctl(policy.File{Policy: p, Path: filepath.Join(dir, policy.FileName)})
	return dir, flags, err
}

func TestNerdctl(t *testing.T) {
	dir, got, err := compileIn(t, "p", "filesystem.read = ['.']\nnetwork.egress_allow = ['*.a.test', '[::1]:80']")
	want := "--runtime io.containerd.agentvm.v2 --annotation io.agentvm.egress.allow=%2A.a.test,%5B::1%5D:80 " +
		"--annotation io.agentvm.profile=untrusted --env AGENTVM_ANNOTATIONS=egress.allow,profile --volume " + dir + ":" + dir + ":ro"
	if err != nil || got.String() != want {
		t.Errorf("got  %s, %v\nwant %s", got, err, want)
	}
}

func TestPathsSurviveTheShell(t *testing.T) {
	for _, name := range []string{"a b", `'"`, "$(id) `id`; *", "a,b", "line\nbreak", `back\slash`} {
		_, flags, err := compileIn(t, name, "filesystem.write = ['.']")
		if err != nil {
			t.Fatal(err)
		}
		output, err := exec.CommandContext(t.Context(), "sh", "-c", `printf '%s\0' `+flags.String()).Output()
		if got := strings.Split(strings.TrimSuffix(string(output), "\x00"), "\x00"); err != nil || !slices.Equal(got, flags) {
			t.Errorf("the shell read %q, %v; want %q", got, err, flags)
		}
	}
}

func TestPathThatNerdctlCannotTake(t *testing.T) {
	if _, flags, err := compileIn(t, "a:b", "filesystem.write = ['.']"); err == nil {
		t.Errorf("got %q, want an error", flags)
	}
}
