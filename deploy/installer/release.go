package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Each release has a directory of its own below installDir, and currentLink
// leads to one. So a shim always finds the guest that was built with it.
const (
	installDir  = "/opt/agentvm"
	currentLink = installDir + "/current"
)

// unpackRelease returns the directory of the release, which is named by its contents.
func unpackRelease(release fs.FS) (string, error) {
	hash := sha256.New()
	if err := fs.WalkDir(release, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(release, path)
		fmt.Fprintf(hash, "%s %x\n", path, sha256.Sum256(data))
		return err
	}); err != nil {
		return "", err
	}
	dir := fmt.Sprintf("%s/release-%x", installDir, hash.Sum(nil)[:8])
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	partial := dir + ".part"
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	if err := os.CopyFS(partial, release); err != nil {
		return "", err
	}
	// A node that loses power must not come back with empty files.
	syscall.Sync()
	return dir, os.Rename(partial, dir)
}

// activateRelease keeps the release before, which a shim that is just starting may
// be reading. Running ones need no files.
func activateRelease(dir string) error {
	previous, _ := os.Readlink(currentLink) // there is none the first time
	if previous == dir {
		return nil
	}
	next := currentLink + ".next"
	if err := os.RemoveAll(next); err != nil {
		return err
	}
	if err := os.Symlink(dir, next); err != nil {
		return err
	}
	if err := os.Rename(next, currentLink); err != nil {
		return err
	}
	releases, err := filepath.Glob(installDir + "/release-*")
	for _, release := range releases {
		if release != dir && release != previous {
			err = errors.Join(err, os.RemoveAll(release))
		}
	}
	return err
}

func sandboxesRun() bool {
	programs, _ := filepath.Glob("/proc/[0-9]*/exe") // the pattern is valid
	dir, _ := filepath.EvalSymlinks(installDir)
	return dir != "" && slices.ContainsFunc(programs, func(link string) bool {
		path, _ := os.Readlink(link)
		return strings.HasPrefix(path, dir+"/")
	})
}
