package launcher

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api/filecopy"
)

// maxCopiedFiles bounds a copy out of a guest, beside its bytes.
const maxCopiedFiles = 1 << 20

// Copy is a file or tree to copy between the host and a container, by the rules of
// `docker cp`. The guest does its side, so its links lead nowhere on the host.
type Copy struct {
	Sandbox Sandbox
	// Container may be empty if the sandbox has only one.
	Container   string
	Host, Guest string
	// Warn hears of what is left out. The text can be the guest's.
	Warn func(text string)
}

// CopyIn copies from the host. The copy belongs to the container's user.
func (c *Client) CopyIn(ctx context.Context, job Copy) error {
	parent, name := filepath.Split(job.Host)
	if filecopy.MeansDirectory(job.Host) {
		parent, name = job.Host, "."
	}
	parent, err := job.Sandbox.resolve(parent)
	if err != nil {
		return err
	}
	dir, err := openDir(parent)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return c.runCopier(ctx, job, []string{filecopy.Receive, job.Guest, filecopy.NameOf(job.Host)}, func(stdin io.Writer, _ io.Reader) error {
		return filecopy.Pack(stdin, dir, name, func(file string) { job.Warn(fmt.Sprintf("skipped %q", file)) })
	})
}

// CopyOut copies from the guest, and takes at most maxBytes.
func (c *Client) CopyOut(ctx context.Context, job Copy, maxBytes int64) error {
	destination, err := job.Sandbox.resolve(job.Host)
	if err != nil {
		return err
	}
	to := filecopy.Target{Name: filecopy.NameOf(job.Guest), Limit: &filecopy.Amount{Files: maxCopiedFiles, Bytes: maxBytes}}
	target := filepath.Join(destination, to.Name)
	if to.Dir, err = openDir(destination); isNoDirectory(err) {
		target = destination
		to.Name, to.OnlyDirectory = filepath.Base(destination), filecopy.MeansDirectory(job.Host)
		to.Dir, err = openDir(filepath.Dir(destination))
	}
	if err != nil {
		return err
	}
	defer unix.Close(to.Dir)
	if source, ok := job.Sandbox.mountIn(target); ok {
		return fmt.Errorf("the sandbox mounts %s, and a copy over that would get round `agentvm review`; copy to a new directory", source)
	}
	to.Strays = func(file string) { job.Warn(fmt.Sprintf("skipped %q, a link that leads out of the copy", file)) }
	return c.runCopier(ctx, job, []string{filecopy.Send, job.Guest}, func(_ io.Writer, stdout io.Reader) error {
		return filecopy.Unpack(bufio.NewReaderSize(stdout, 64<<10), to)
	})
}
