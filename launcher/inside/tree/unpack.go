package tree

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/moby/sys/user"
)

// Target is where a selection goes. It follows links, and so is only for a sandbox's own files.
type Target struct {
	// Path is a directory, unless one file is copied and Path neither is one nor ends in a slash.
	Path string
	// Owner is USER or USER:GROUP, and Mode is octal. Either may be empty.
	Owner, Mode string
}

// LookUp finds USER or USER:GROUP in the sandbox's own files. Empty is root.
func LookUp(name string) (*user.ExecUser, error) {
	found, err := user.GetExecUserPath(name, &user.ExecUser{Home: "/"}, "/etc/passwd", "/etc/group")
	if err != nil {
		return nil, fmt.Errorf("the user %q: %w", name, err)
	}
	return found, nil
}

// Unpack reads the archive.
func (t Target) Unpack(r io.Reader) error {
	owner, err := LookUp(t.Owner)
	if err != nil {
		return err
	}
	info, err := os.Stat(t.Path)
	isDir := strings.HasSuffix(t.Path, "/") || err == nil && info.IsDir()
	for in := tar.NewReader(r); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if t.Mode != "" {
			if header.Mode, err = strconv.ParseInt(t.Mode, 8, 32); err != nil {
				return fmt.Errorf("the mode %q is not octal", t.Mode)
			}
		}
		file := filepath.Join(t.Path, header.Name)
		if header.PAXRecords[alone] != "" && !isDir {
			file = t.Path
		}
		if err := create(file, header, in); err != nil {
			return err
		}
		if err := os.Lchown(file, owner.Uid, owner.Gid); err != nil {
			return err
		}
	}
}

func create(file string, header *tar.Header, contents io.Reader) error {
	mode := fs.FileMode(header.Mode).Perm()
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	if header.Typeflag == tar.TypeDir {
		if err := os.MkdirAll(file, mode); err != nil {
			return err
		}
		return os.Chmod(file, mode)
	}
	_ = os.Remove(file) // making it says what is in the way
	if header.Typeflag == tar.TypeSymlink {
		return os.Symlink(header.Linkname, file)
	}
	out, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer out.Close()
	if _, err := io.Copy(out, contents); err != nil {
		return err
	}
	if err := errors.Join(out.Chmod(mode), out.Close()); err != nil {
		return err
	}
	return os.Chtimes(file, header.ModTime, header.ModTime)
}
