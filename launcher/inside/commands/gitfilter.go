package commands

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

// standInForFilter takes the place of a filter that the user's git has. It runs the filter's program if the sandbox has
// that. Otherwise it cleans a file that has not changed, by giving git what the index has, and fails for all else.
func standInForFilter(args []string) error {
	direction, name, path, command := args[0], args[1], args[2], args[3:]
	advice := fmt.Sprintf("Do that on the host, or set filter.%s.%s in the sandbox's ~/.gitconfig.", name, direction)
	if len(command) > 0 {
		if program, err := exec.LookPath(command[0]); err == nil {
			return unix.Exec(program, command, os.Environ())
		}
		advice = fmt.Sprintf("Install %s in the sandbox, or do that on the host.", command[0])
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, os.Stdin); err != nil {
		return err
	}
	action := "check out"
	if direction == "clean" {
		if stored, ok := storedForm(path, sum.Sum(nil)); ok {
			_, err := os.Stdout.Write(stored)
			return err
		}
		action = "stage or compare the changed file"
	}
	return fmt.Errorf("agentvm: git cannot %s %q here: it needs the filter %q, which your git has and this sandbox lacks.\nagentvm: %s", action, path, name, advice)
}

// storedForm returns the index's version of a path, if that is known to be what the filter makes of the contents with a SHA-256.
func storedForm(path string, sum []byte) ([]byte, bool) {
	stored, err := exec.Command("git", "cat-file", "blob", ":0:"+path).Output() //nolint:noctx // it ends with git
	if err != nil {
		return nil, false
	}
	own := sha256.Sum256(stored)
	isLFSPointer := bytes.HasPrefix(stored, []byte("version https://git-lfs.")) && bytes.Contains(stored, fmt.Appendf(nil, "\noid sha256:%x\n", sum))
	return stored, bytes.Equal(own[:], sum) || isLFSPointer || isAsStaged(path, sum)
}

// isAsStaged reports whether a file has those contents, and the size and time that the index has recorded.
func isAsStaged(path string, sum []byte) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return false
	}
	entry, _ := exec.Command("git", "--literal-pathspecs", "ls-files", "--debug", "--", path).Output() //nolint:noctx // as above
	if !strings.Contains(string(entry), fmt.Sprintf("\n  mtime: %d:%d\n", info.ModTime().Unix(), info.ModTime().Nanosecond())) ||
		!strings.Contains(string(entry), fmt.Sprintf("\n  size: %d\t", info.Size())) {
		return false
	}
	own := sha256.New()
	_, err = io.Copy(own, file)
	return err == nil && bytes.Equal(own.Sum(nil), sum)
}
