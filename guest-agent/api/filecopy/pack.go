package filecopy

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Pack writes what is called name in dir. It tells skipped of each socket, FIFO and device below that.
func Pack(w io.Writer, dir int, name string, skipped func(file string)) error {
	buffer := bufio.NewWriterSize(w, 64<<10)
	p := packer{tar.NewWriter(buffer), skipped}
	if err := p.add(dir, name, "."); err != nil {
		return err
	}
	if err := p.out.Close(); err != nil {
		return err
	}
	return buffer.Flush()
}

type packer struct {
	out     *tar.Writer
	skipped func(file string)
}

// add writes the name in dir as file.
func (p packer) add(dir int, name, file string) error {
	var st unix.Stat_t
	fd, err := openBelow(dir, name, unix.O_PATH|unix.O_NOFOLLOW)
	if err == nil {
		defer unix.Close(fd)
		err = unix.Fstat(fd, &st)
	}
	if err != nil {
		return at(file, err)
	}
	header := &tar.Header{Name: file, Mode: int64(st.Mode & 0o777), ModTime: time.Unix(st.Mtim.Sec, 0)}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return p.addDir(fd, header)
	case unix.S_IFREG:
		return at(file, p.addFile(dir, name, header))
	case unix.S_IFLNK:
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(fd, "", target)
		if err == nil {
			header.Typeflag, header.Linkname = tar.TypeSymlink, string(target[:n])
			err = p.out.WriteHeader(header)
		}
		return at(file, err)
	}
	if file == "." {
		return errSpecial
	}
	p.skipped(file)
	return nil
}

var errSpecial = errors.New("only directories, regular files and symbolic links are copied")

func (p packer) addDir(dir int, header *tar.Header) error {
	header.Typeflag = tar.TypeDir
	names, err := list(dir)
	if err == nil {
		err = p.out.WriteHeader(header)
	}
	if err != nil {
		return at(header.Name, err)
	}
	for _, name := range names {
		file := path.Join(header.Name, name)
		if len(file) >= unix.PathMax {
			return at(header.Name, unix.ENAMETOOLONG)
		}
		if err := p.add(dir, name, file); err != nil {
			return err
		}
	}
	return nil
}

// list takes the kernel's own file systems for empty, as their files have no true size.
func list(dir int) ([]string, error) {
	var fs unix.Statfs_t
	if err := unix.Fstatfs(dir, &fs); err != nil || fs.Type == unix.PROC_SUPER_MAGIC || fs.Type == unix.SYSFS_MAGIC {
		return nil, err
	}
	fd, err := openBelow(dir, ".", unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), ".")
	defer f.Close()
	names, err := f.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

func (p packer) addFile(dir int, name string, header *tar.Header) error {
	fd, err := openBelow(dir, name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), name)
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return errSpecial
	}
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := p.out.WriteHeader(header); err != nil {
		return err
	}
	if _, err = io.CopyN(p.out, f, header.Size); errors.Is(err, io.EOF) {
		return errors.New("it shrank while it was read")
	}
	return err
}

// at names the file of an error, unless that is the top, which the caller knows by a better name.
func at(file string, err error) error {
	if err == nil || file == "." {
		return err
	}
	return fmt.Errorf("%.300q: %w", file, err)
}
