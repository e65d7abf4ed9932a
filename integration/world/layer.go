package world

import (
	"archive/tar"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

var libraryPath = regexp.MustCompile(`/\S+`)

func (spec ImageSpec) layer(ctx context.Context) ([]byte, error) {
	var a archive
	if err := a.base(ctx, spec.Root); err != nil {
		return nil, err
	}
	sources, err := hostFiles(ctx, spec.Programs, spec.Linked)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		data, err := os.ReadFile(sources[name])
		if err != nil {
			return nil, err
		}
		mode := int64(0o755)
		if spec.Setuid && strings.HasPrefix(name, "usr/local/bin/") {
			mode |= 0o4000
		}
		a.file(name, mode, data)
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Trees)) {
		if err := a.tree(name[1:], spec.Trees[name]); err != nil {
			return nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Files)) {
		a.file(strings.TrimPrefix(name, "/"), 0o755, []byte(spec.Files[name]))
	}
	return a.finish()
}

func (a *archive) base(ctx context.Context, root string) error {
	if root != "" {
		return a.tree(".", root)
	}
	for _, dir := range []string{"bin", "etc", "mnt", "root", "var"} {
		a.add(tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755}, nil)
	}
	a.add(tar.Header{Typeflag: tar.TypeDir, Name: "tmp", Mode: 0o1777}, nil)
	a.file("etc/passwd", 0o644, []byte("root:x:0:0::/root:/bin/sh\nwww-data:x:33:33::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n"))
	a.file("etc/group", 0o644, []byte("root:x:0:\nwww-data:x:33:\nnogroup:x:65534:\n"))

	path, err := exec.LookPath("busybox")
	if err != nil {
		return err
	}
	program, err := os.ReadFile(path)
	a.file("bin/busybox", 0o755, program)
	// Hard links, as in the official busybox image.
	applets, listErr := Run(ctx, "busybox", "--list")
	for applet := range strings.FieldsSeq(applets) {
		if applet != "busybox" {
			a.add(tar.Header{Typeflag: tar.TypeLink, Name: "bin/" + applet, Linkname: "bin/busybox", Mode: 0o755}, nil)
		}
	}
	return errors.Join(err, listErr)
}

// tree adds a directory, with its links as links.
func (a *archive) tree(name, dir string) error {
	names := map[uint64]string{}
	return filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		target, _ := os.Readlink(path) // most are no links
		header, err := tar.FileInfoHeader(info, target)
		if err != nil {
			return err
		}
		var data []byte
		header.Name, header.Uid, header.Gid = name+strings.TrimPrefix(path, dir), 0, 0
		if inode := info.Sys().(*syscall.Stat_t).Ino; info.Mode().IsRegular() && names[inode] != "" {
			header.Typeflag, header.Linkname = tar.TypeLink, names[inode]
		} else if info.Mode().IsRegular() {
			names[inode] = header.Name
			data, err = os.ReadFile(path)
		}
		a.add(*header, data)
		return err
	})
}

// hostFiles maps paths in the image to the files on this machine that go there.
func hostFiles(ctx context.Context, programs, linked []string) (map[string]string, error) {
	sources := map[string]string{}
	for _, program := range append([]string{"busybox"}, programs...) {
		path, err := exec.LookPath(program)
		if err != nil {
			return nil, err
		}
		if linked = append(slices.Clip(linked), path); program != "busybox" {
			sources["usr/local/bin/"+filepath.Base(program)] = path
		}
	}
	for _, path := range linked {
		libraries, _ := Run(ctx, "ldd", path) // it fails for a static program
		for _, library := range libraryPath.FindAllString(libraries, -1) {
			sources[library[1:]] = library
		}
	}
	return sources, nil
}
