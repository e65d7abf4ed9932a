package launcher

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
)

// maxLinks is Linux's limit for one path.
const maxLinks = 40

// resolve returns a host's path without links. It refuses to follow one that lies in
// a mount of the sandbox, where the guest may have put it. The last name need not exist.
func (s *Sandbox) resolve(file string) (string, error) {
	done, rest := "/", strings.Split(file, "/")
	if !filepath.IsAbs(file) {
		var err error
		if done, err = unix.Getwd(); err != nil {
			return "", os.NewSyscallError("getcwd", err)
		}
	}
	for links := 0; len(rest) > 0; {
		next := filepath.Join(done, rest[0])
		target, err := os.Readlink(next)
		if rest = rest[1:]; err != nil {
			done = next // opening it will tell what is wrong, if anything
			continue
		}
		if s.mounts(done) {
			return "", fmt.Errorf("%s is a link that the sandbox could have made; name its target instead", next)
		}
		if links++; links > maxLinks {
			return "", fmt.Errorf("%s: %w", file, unix.ELOOP)
		}
		if rest = append(strings.Split(target, "/"), rest...); filepath.IsAbs(target) {
			done = "/"
		}
	}
	return done, nil
}

func (s *Sandbox) mounts(dir string) bool {
	return slices.ContainsFunc(s.Mounts, func(source string) bool {
		resolved, err := filepath.EvalSymlinks(source)
		return filepath.IsAbs(source) && err == nil && policy.Within(resolved, dir)
	})
}

// mountIn returns a directory that the sandbox mounts, at or below dir.
func (s *Sandbox) mountIn(dir string) (string, bool) {
	for _, source := range s.Mounts {
		resolved, err := filepath.EvalSymlinks(source + "/.")
		if filepath.IsAbs(source) && err == nil && policy.Within(dir, resolved) {
			return source, true
		}
	}
	return "", false
}

// openDir opens a resolved path, and fails if a link has got into it since.
func openDir(dir string) (int, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, dir, &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: dir, Err: err}
	}
	return fd, nil
}

// isNoDirectory reports whether openDir found nothing, or another kind of file.
func isNoDirectory(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR)
}
