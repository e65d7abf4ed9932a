package daemon

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
)

// Need is something that the private containerd takes.
type Need struct {
	Name string
	// Found says where it is. If it is missing, Err says how to get it.
	Found string
	Err   error
}

// Needs checks what this user's private containerd takes.
func Needs() []Need {
	needs := []Need{program("containerd", "containerd 1.7 or newer")}
	if os.Geteuid() == 0 {
		return needs
	}
	return append(needs,
		program("rootlesskit", "the package rootlesskit"),
		program("newuidmap", "the package uidmap"), program("newgidmap", "the package uidmap"),
		subordinateIDs("/etc/subuid"), subordinateIDs("/etc/subgid"))
}

func checkNeeds() error {
	var missing []error
	for _, need := range Needs() {
		missing = append(missing, need.Err)
	}
	return errors.Join(missing...)
}

// searchPath is the private containerd's PATH. It starts beside this binary, where its shim is.
func searchPath() []string {
	var dirs []string
	if self, err := os.Executable(); err == nil {
		dirs = append(dirs, filepath.Dir(self))
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if filepath.IsAbs(dir) {
			dirs = append(dirs, dir)
		}
	}
	return append(dirs, "/usr/local/sbin", "/usr/sbin", "/sbin")
}

func program(name, source string) Need {
	for _, dir := range searchPath() {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return Need{Name: name, Found: path}
		}
	}
	return Need{Name: name, Err: fmt.Errorf("%s is not on PATH; install %s", name, source)}
}

// minIDs covers the owners of an image's files.
const minIDs = 65536

func subordinateIDs(file string) Need {
	uid := strconv.Itoa(os.Geteuid())
	name := uid
	if u, err := user.LookupId(uid); err == nil {
		name = u.Username
	}
	text, _ := os.ReadFile(file) // a missing file grants none
	total := 0
	for line := range strings.Lines(string(text)) {
		if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) == 3 && (fields[0] == name || fields[0] == uid) {
			count, _ := strconv.Atoi(fields[2]) // nor does a bad line
			total += count
		}
	}
	if total < minIDs {
		return Need{Name: file, Err: fmt.Errorf("%s gives %s %d ids, and %d are needed; with a range that nobody has there, "+
			"run `sudo usermod --add-%ss 100000-165535 %[2]s`", file, name, total, minIDs, filepath.Base(file))}
	}
	return Need{Name: file, Found: fmt.Sprintf("%d ids for %s", total, name)}
}
