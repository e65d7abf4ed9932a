package secrets

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"strings"
	"syscall"

	"github.com/agentvm/agentvm/runtime/paths"
)

// Bounds on a volume that holds a secret. Kubernetes allows a Secret 1 MiB.
const (
	maxFiles       = 1024
	maxVolumeBytes = 4 << 20
)

// files are a volume's, by their paths in it. The top is ".".
type files map[string]file

type snapshot struct {
	files files
	// atomic is set for a volume that kubelet updates in one step.
	atomic bool
}

type file struct {
	data     string
	mode     fs.FileMode
	uid, gid int
}

// takeSnapshot reads a volume until it is the same twice, so that no file is from
// after an update that another is from before.
func takeSnapshot(source *os.File) (snapshot, error) {
	var last snapshot
	for range 10 {
		r := snapshotReader{snapshot: snapshot{files: files{}}}
		if err := r.readTop(source); err != nil || maps.Equal(r.files, last.files) {
			return r.snapshot, err
		}
		last = r.snapshot
	}
	return last, errors.New("it keeps changing")
}

type snapshotReader struct {
	snapshot
	size int
}

var errTooLarge = fmt.Errorf("it has more than %d files or %d bytes; mount the secret by itself, from outside other volumes", maxFiles, maxVolumeBytes)

func (r *snapshotReader) readTop(source *os.File) error {
	info, err := source.Stat()
	if err != nil {
		return err
	}
	top := paths.OfFD(source.Fd())
	if !info.IsDir() {
		return r.read(".", func(string) (fs.FileInfo, error) { return info, nil }, func(string) (*os.File, error) { return os.Open(top) })
	}
	root, err := os.OpenRoot(top)
	if err != nil {
		return err
	}
	defer root.Close()
	return r.read(".", root.Stat, func(name string) (*os.File, error) { return root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) })
}

// read follows the links that stay within the volume, and leaves out the others.
func (r *snapshotReader) read(name string, stat func(string) (fs.FileInfo, error), open func(string) (*os.File, error)) error {
	if info, err := stat(name); err != nil || !info.IsDir() && !info.Mode().IsRegular() {
		return nil // a link to nowhere, or a file that has just gone
	}
	f, err := open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	entry := file{mode: info.Mode() & (fs.ModeDir | fs.ModePerm), uid: int(owner.Uid), gid: int(owner.Gid)}
	var (
		data     bytes.Buffer
		children []string
	)
	if info.IsDir() {
		children, err = f.Readdirnames(maxFiles + 1)
	} else {
		_, err = io.CopyN(&data, f, maxVolumeBytes+1)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	entry.data = data.String()
	if r.files[name], r.size = entry, r.size+data.Len(); len(r.files)+len(children) > maxFiles || r.size > maxVolumeBytes {
		return errTooLarge
	}
	for _, child := range children {
		// Those are kubelet's own, and the links beside them lead into them.
		if strings.HasPrefix(child, "..") {
			r.atomic = r.atomic || child == "..data"
			continue
		}
		if err := r.read(strings.TrimPrefix(name+"/"+child, "./"), stat, open); err != nil {
			return err
		}
	}
	return nil
}
