//go:build integration

package integration

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// These run in a volume under the default profile, and so through all of its protections.

var skipped = regexp.MustCompile(`--- SKIP: \S+`)

func TestFileSystemChecks(t *testing.T) {
	begin(t)
	importFileTools(t)
	volume := tree(t, nil)
	id := box(t, agentvm, "--cpus", "2", "-v", volume+":/v", "--tmpfs", "/etc", fileTools)
	sh(t, id, "echo root:x:0:0::/root:/bin/sh > /etc/passwd").ok() // OpenSymlinkRace needs it on another device
	// check runs fscheck in a new directory of the volume, and in one of the host's.
	check := func(t *testing.T, name string, args ...string) (guest, host result, guestDir, hostDir string) {
		guestDir, hostDir = volume+"/"+name, t.TempDir()
		must(t, os.Mkdir(guestDir, 0o755))
		guest = nerdctl(t, append([]string{"exec", id, "fscheck", "-dir", "/v/" + name}, args...)...)
		return guest, execute(t, nil, "fscheck", append([]string{"-dir", hostDir}, args...)...), guestDir, hostDir
	}

	t.Run("posixtest", func(t *testing.T) {
		guest, host, _, _ := check(t, "posix", "-test.run", "POSIX", "-test.v")
		// The guest may skip only what the host's file system makes it.
		for _, skip := range skipped.FindAllString(guest.stdout, -1) {
			if !slices.Contains(skipped.FindAllString(host.ok().stdout, -1), skip) || strings.HasSuffix(skip, "OpenSymlinkRace") {
				t.Errorf("only in the guest: %s", skip)
			}
		}
		if guest.status != 0 || !strings.Contains(guest.stdout, "--- PASS: TestPOSIX/") {
			t.Errorf("posixtest failed:\n%s%s", guest.stdout, guest.stderr)
		}
	})
	t.Run("parallel renames", func(t *testing.T) {
		nerdctl(t, "exec", id, "fscheck", "-dir", "/v", "-test.run", "ParallelRenames").prints("PASS")
	})
	t.Run("mapping of a file with a link outside", func(t *testing.T) {
		store := tree(t, map[string]string{"file": "contents"}) + "/file"
		must(t, os.Link(store, volume+"/existing"))
		nerdctl(t, "exec", id, "fscheck", "-dir", "/v", "-test.run", "Mapping").prints("PASS")
		expectFile(t, volume+"/existing", "Xontents")
		expectFile(t, store, "contents")
	})
	for _, seed := range []string{"1", "2"} {
		t.Run("random operations "+seed, func(t *testing.T) {
			guest, host, guestDir, hostDir := check(t, seed, "-test.run", "RandomOperations", "-seed", seed)
			expectSameLines(t, guest.ok().stdout, host.ok().stdout)
			const describe = `cd "$0"/* && find . -type f -printf '%p %m %n ' -exec sh -c 'cksum < "$0"' {} ';' -o -printf '%p %y %m %l\n' | sort`
			expectSameLines(t, execute(t, nil, "sh", "-c", describe, guestDir).ok().stdout, execute(t, nil, "sh", "-c", describe, hostDir).ok().stdout)
		})
	}
}

func expectSameLines(t *testing.T, guest, host string) {
	t.Helper()
	got, want := strings.Split(guest+"\x00", "\n"), strings.Split(host+"\x00", "\n")
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("after\n%s\nthe guest has %q, and the host %q", strings.Join(want[max(i-10, 0):i], "\n"), got[i], want[i])
		}
	}
}

func TestSyncedDataSurvivesAKilledVM(t *testing.T) {
	begin(t)
	importFileTools(t)
	dir := t.TempDir()
	id := box(t, agentvm, "-v", dir+":/v", fileTools)
	done := make(chan result)
	go func() {
		done <- nerdctl(t, "exec", id, "fscheck", "-dir", "/v", "-test.run", "SyncedWrites", "-records", "100000")
	}()
	eventually(t, "the guest is well under way", func() bool {
		_, err := os.Stat(dir + "/100")
		return err == nil
	})
	must(t, unix.Kill(process(t, qemuProcess).Pid, unix.SIGKILL))
	r := <-done
	r.fails()
	acknowledged := strings.Count(r.stdout, "synced\n")
	if acknowledged == 0 {
		t.Fatalf("nothing was acknowledged: %s", r)
	}
	var all strings.Builder
	for i := range acknowledged {
		record := fmt.Sprintf("%999d\n", i)
		expectFile(t, fmt.Sprintf("%s/%d", dir, i), record)
		all.WriteString(record)
	}
	for _, name := range []string{"appended", "mapped"} {
		if got, err := os.ReadFile(dir + "/" + name); !strings.HasPrefix(string(got), all.String()) {
			t.Errorf("%s lacks some of the %d records that were synced (%v)", name, acknowledged, err)
		}
	}
}
