//go:build integration

package integration

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// guestMemory returns every page that the guest has.
func guestMemory(t *testing.T) []byte {
	t.Helper()
	var memory []byte
	for _, bank := range process(t, qemuProcess).GuestMemoryFiles() {
		file, err := os.Open(bank.Path)
		must(t, err)
		defer file.Close()
		// A hole is memory that has never been written, or has been given back.
		for start, err := file.Seek(0, unix.SEEK_DATA); err == nil; {
			end, holeErr := file.Seek(start, unix.SEEK_HOLE)
			must(t, holeErr)
			extent := make([]byte, end-start)
			_, readErr := file.ReadAt(extent, start)
			must(t, readErr)
			memory = append(memory, extent...)
			start, err = file.Seek(end, unix.SEEK_DATA)
		}
	}
	return memory
}

// traces returns, by name, all the places where the host could have left a value.
func traces(t *testing.T) map[string][]byte {
	t.Helper()
	found := map[string][]byte{"the guest's memory": guestMemory(t), "containerd's log": []byte(w.Log())}
	for _, p := range w.Processes() {
		if p.Name != "nerdctl" { // its logger
			found[p.Name+"'s command line and environment"] = []byte(p.Read("cmdline") + p.Read("environ"))
		}
	}
	for _, top := range []string{"/run/containerd", "/var/log/agentvm", "/var/lib/nerdctl", filepath.Join(w.Scratch, "containerd")} {
		must(t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				if info, err := entry.Info(); err == nil && (info.Size() < 1<<20 || filepath.Ext(path) == ".db") { // the rest are the images' programs
					found[path], _ = os.ReadFile(path)
				}
			}
			return nil
		}))
	}
	return found
}

func TestSecretIsNowhereToBeFound(t *testing.T) {
	begin(t)
	s := serveSite(t, "api.test")
	inVariable, inFile, inExec, unrelated := madeUpKey("sk-"), madeUpKey(""), madeUpKey("sk-"), madeUpKey("")
	t.Setenv("KEY", inVariable)
	t.Setenv("LAUNCHERS_OWN", unrelated)
	execute(t, strings.NewReader(inFile+"\n"), "agentvm", "secret", "set", "STORED").ok()
	t.Cleanup(func() { execute(t, nil, "agentvm", "secret", "rm", "STORED").ok() })
	t.Chdir(t.TempDir())
	flags := execute(t, nil, "agentvm", "compile", "--egress-allow", "api.test", "--secret", "KEY=api.test", "--secret", "STORED=api.test").ok().stdout
	// The value is also in an argument, and in a variable that nothing names.
	id := strings.TrimSpace(execute(t, nil, "sh", "-c", "nerdctl run -d --privileged "+strings.TrimSpace(flags)+
		` -e "URL=https://me:$KEY@api.test" `+tools+` sh -c "sleep 3600; : $KEY"`).ok().stdout)

	use := ask + `for page in echo gzip drip base64 redirect; do ask --compressed https://api.test/$page; done; probe websocket wss://api.test/socket
		curl -sS $URL/echo; cat /proc/1/cmdline /proc/1/environ /run/agentvm/secrets/*; KEY=$STORED; ask https://api.test/echo; echo $0 $1`
	nerdctl(t, "exec", id, "sh", "-c", use, inVariable, inFile).ok()
	nerdctl(t, "exec", "-e", "KEY="+inExec, id, "sh", "-c", use).ok()
	sent := strings.Join(s.take(), "\n")
	for _, value := range []string{"Bearer " + inVariable, "me:" + inVariable, inFile, inExec} {
		if !strings.Contains(sent, value) {
			t.Errorf("the site did not get %s:\n%s", value, sent)
		}
	}

	found := traces(t)
	if placeholder := strings.TrimSpace(sh(t, id, "echo $KEY").stdout); !bytes.Contains(found["the guest's memory"], []byte(placeholder)) {
		t.Errorf("the dump of %d bytes lacks even the placeholder", len(found["the guest's memory"]))
	}
	for place, data := range found {
		// containerd keeps the spec that the launcher wrote, with its variables. A file keeps a value out of that.
		launchers := slices.Contains([]string{"config.json", "meta.db"}, filepath.Base(place))
		for name, value := range map[string]string{"KEY": inVariable, "STORED": inFile, "the exec's KEY": inExec, "the launcher's own variable": unrelated} {
			// Half of a value is as bad, and a page's end can cut one.
			for half := range slices.Chunk([]byte(value[3:]), len(value)/2) {
				if len(half) > 8 && bytes.Contains(data, half) && (!launchers || name == "STORED") {
					t.Errorf("%s holds %s", place, name)
				}
			}
		}
	}
	t.Logf("searched %d places, and %d MiB of the guest's memory", len(found), len(found["the guest's memory"])>>20)
}
