// Package gitstore reads a git repository that a hostile guest can write, with no git program and no access to files but [Files].
//
// Each parser gives git's own reading of its input, or an error. Every object is checked against its id when it is read.
// Replacement refs, grafts, commit graphs and multi-pack indexes are not consulted. limits.go bounds memory and time.
//
// go-git supplies the hashes, the encodings and the deltas. Its readers of whole packs and indexes are not used,
// because they allocate as much as the file asks for.
package gitstore

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// Files gives access to a repository's files by their absolute paths on the host.
type Files interface {
	// Open opens a file for reading, and the caller closes it. If there is no file, the error is fs.ErrNotExist or ENOTDIR.
	// A directory is either opened, or gives EISDIR. Any other error means that the file may exist, and cannot be read.
	Open(path string) (*os.File, error)
	// List returns the names in a directory, and none for anything else.
	List(dir string) []string
}

// file is an open regular file.
type file struct {
	*io.SectionReader
	opened *os.File
}

func (f file) close() { _ = f.opened.Close() } // nothing was written

// open returns fs.ErrNotExist wherever git would find no file.
func open(files Files, path string) (file, error) {
	opened, err := files.Open(path)
	if errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.EISDIR) {
		return file{}, fs.ErrNotExist
	} else if err != nil {
		return file{}, err
	}
	info, err := opened.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = fs.ErrNotExist
	case !info.Mode().IsRegular():
		err = fmt.Errorf("%s is not a regular file", path)
	default:
		return file{io.NewSectionReader(opened, 0, info.Size()), opened}, nil
	}
	_ = opened.Close()
	return file{}, err
}

// readAll leaves the reader's position alone. A nil reader is an empty file.
func readAll(r *io.SectionReader, limit int64) ([]byte, error) {
	if r == nil {
		return nil, nil
	} else if r.Size() > limit {
		return nil, tooLarge("a file", limit)
	}
	return readAt(r, 0, int(r.Size()))
}

func readAt(r *io.SectionReader, offset int64, size int) ([]byte, error) {
	data := make([]byte, size)
	_, err := io.ReadFull(io.NewSectionReader(r, offset, int64(size)), data)
	return data, err
}

func readText(files Files, path string) (string, error) {
	f, err := open(files, path)
	if err != nil {
		return "", err
	}
	defer f.close()
	data, err := readAll(f.SectionReader, maxText)
	return string(data), err
}
