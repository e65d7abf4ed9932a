// Package tree moves files as a Dockerfile's COPY does: from a selection, through a tar stream, to a target.
package tree

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/moby/patternmatcher"
)

// Selection is some of the files below a root. No link leads out of that.
type Selection struct {
	Root string
	// Patterns name files, and directories whose contents are meant.
	Patterns []string
	// Ignore holds the lines of a .dockerignore.
	Ignore []string
	// Timeless leaves out the times, so that equal files give equal archives.
	Timeless bool
}

// alone marks the entry of a file that a pattern names, which can be given another name.
const alone = "AGENTVM.alone"

type packer struct {
	Selection
	files   fs.FS
	ignored *patternmatcher.PatternMatcher
	out     *tar.Writer
}

// Pack writes the archive.
func (s Selection) Pack(w io.Writer) error {
	root, err := os.OpenRoot(s.Root)
	if err != nil {
		return err
	}
	defer root.Close()
	p := packer{Selection: s, files: root.FS(), out: tar.NewWriter(w)}
	if s.Root == "/" {
		p.files = os.DirFS("/") // where absolute links mean what they say
	}
	if p.ignored, err = patternmatcher.New(s.Ignore); err != nil {
		return err
	}
	for _, pattern := range s.Patterns {
		matches, err := fs.Glob(p.files, strings.TrimPrefix(path.Join("/", pattern), "/"))
		if path.Join("/", pattern) == "/" {
			matches = []string{"."}
		}
		if err != nil || len(matches) == 0 && !strings.ContainsAny(pattern, "*?[") {
			return errors.Join(fmt.Errorf("there is no %q to copy", pattern), err)
		}
		for _, match := range matches {
			if err := p.add(match); err != nil {
				return err
			}
		}
	}
	return p.out.Close()
}

func (p packer) add(top string) error {
	return fs.WalkDir(p.files, top, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		switch ignored, err := p.ignored.MatchesOrParentMatches(file); {
		case err != nil:
			return err
		case file == top && entry.IsDir():
			return nil
		case ignored && entry.IsDir() && !p.ignored.Exclusions():
			return fs.SkipDir
		case ignored, !entry.IsDir() && !entry.Type().IsRegular() && entry.Type() != fs.ModeSymlink:
			return nil
		case file == top:
			return p.write(file, path.Base(file), entry, map[string]string{alone: "1"})
		}
		return p.write(file, strings.TrimPrefix(file, top+"/"), entry, nil)
	})
}

func (p packer) write(file, name string, entry fs.DirEntry, records map[string]string) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: int64(info.Mode().Perm()), PAXRecords: records}
	if !p.Timeless {
		header.ModTime = info.ModTime()
	}
	switch {
	case entry.IsDir():
		return p.out.WriteHeader(header)
	case entry.Type() == fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = fs.ReadLink(p.files, file)
		if err != nil {
			return err
		}
		return p.out.WriteHeader(header)
	}
	contents, err := p.files.Open(file)
	if err != nil {
		return err
	}
	defer contents.Close()
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := p.out.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(p.out, contents, header.Size)
	return err
}
