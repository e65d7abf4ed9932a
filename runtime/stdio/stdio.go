// Package stdio joins a guest process's streams to what containerd's client
// gave for them: FIFOs, a log file or a logging binary.
package stdio

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/containerd/fifo"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/guest"
)

// Config is a process's standard streams, as the task API gives them.
type Config struct {
	Stdin, Stdout, Stderr string
	Terminal              bool
}

// IO is the host's side of a process's standard streams.
type IO struct {
	terminal bool
	stdin    *os.File
	// stdinHeld keeps the input from ending when a client detaches.
	stdinHeld      *os.File
	stdout, stderr io.WriteCloser
	// closers are closed last to first.
	closers []io.Closer

	streams guest.Streams
	// copied counts bytes of output, and drained is closed after the last.
	copied  atomic.Int64
	drained chan struct{}
}

// Open opens what c names. container is the id that a logging binary is given.
func Open(ctx context.Context, container string, c Config) (*IO, error) {
	o := &IO{terminal: c.Terminal, drained: make(chan struct{})}
	err := o.openInput(c.Stdin)
	if err == nil {
		err = o.openOutputs(ctx, container, c)
	}
	if err != nil {
		o.Close()
		return nil, fmt.Errorf("open the standard streams: %w", err)
	}
	return o, nil
}

func (o *IO) openInput(path string) (err error) {
	if path == "" {
		return nil
	}
	if o.stdin, err = os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0); err != nil {
		return err
	}
	o.stdinHeld, err = os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
	o.closers = append(o.closers, o.stdin, o.stdinHeld)
	return err
}

func (o *IO) openOutputs(ctx context.Context, container string, c Config) (err error) {
	uri := &url.URL{}
	if !filepath.IsAbs(c.Stdout) {
		if uri, err = url.Parse(c.Stdout); err != nil {
			return err
		}
	}
	switch uri.Scheme {
	case "binary", "binary-v2":
		return o.startLogger(ctx, container, uri)
	case "file":
		if err := os.MkdirAll(filepath.Dir(uri.Path), 0o755); err != nil {
			return err
		}
		c.Stdout, c.Stderr = uri.Path, uri.Path
	case "":
	default:
		return fmt.Errorf("the log URI %q has an unknown scheme", c.Stdout)
	}
	if o.stdout, err = o.openOutput(ctx, c.Stdout); err == nil && !c.Terminal {
		o.stderr, err = o.openOutput(ctx, c.Stderr)
	}
	return err
}

func (o *IO) openOutput(ctx context.Context, path string) (output io.WriteCloser, err error) {
	if path == "" {
		return nil, nil
	}
	isFIFO, err := fifo.IsFifo(path)
	if err != nil {
		return nil, err
	}
	if isFIFO {
		output, err = openClientFIFO(ctx, path)
	} else {
		output, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	}
	if err != nil {
		return nil, err
	}
	o.closers = append(o.closers, output)
	return output, nil
}

// Wanted says which streams the guest's process needs.
func (o *IO) Wanted() guest.Wanted {
	return guest.Wanted{Stdin: o.stdin != nil, Stdout: o.stdout != nil, Stderr: o.stderr != nil && !o.terminal}
}

// Attach starts copying, once. The streams must be those of Wanted.
func (o *IO) Attach(s guest.Streams) {
	o.streams = s
	if s.Stdin != nil {
		go func() {
			_ = api.CopyBulk(s.Stdin, o.stdin, o.stdin) // any end is the end of the input
			s.Stdin.Close()
		}()
	}
	var outputs sync.WaitGroup
	outputs.Go(func() { o.copyOutput(o.stdout, s.Stdout) })
	outputs.Go(func() { o.copyOutput(o.stderr, s.Stderr) })
	go func() {
		outputs.Wait()
		close(o.drained)
	}()
}

func (o *IO) copyOutput(client io.WriteCloser, process net.Conn) {
	if client != nil {
		defer client.Close()
	}
	if process == nil {
		return
	}
	defer process.Close()
	for buf := make([]byte, 32<<10); ; {
		n, err := process.Read(buf)
		// A full disk or a dead logger must not stop the process.
		_, _ = client.Write(buf[:n])
		o.copied.Add(int64(n))
		if err != nil {
			break
		}
	}
	if f, ok := client.(clientFIFO); ok {
		f.flush()
	}
}

// Deliver waits until the client has read the last output of a process that has
// ended, or has left. Clients stop reading when they hear of the exit. It
// reports false if hurry was closed first. Attach must have been called.
func (o *IO) Deliver(hurry <-chan struct{}) bool {
	for {
		select {
		case <-o.drained:
			return true
		case <-hurry:
			return false
		case <-time.After(slowestPoll):
		}
		for _, output := range []io.Writer{o.stdout, o.stderr} {
			if f, ok := output.(clientFIFO); ok && f.abandoned() {
				return true
			}
		}
	}
}

// CloseStdin lets the input end when the client's does.
func (o *IO) CloseStdin() { o.stdinHeld.Close() }

// maxAfterExit is more than a process can leave in its pipes and on the way to
// the host. A guest that sends more is only trying to put off its end.
const maxAfterExit = 8 << 20

// Drain is Deliver for when someone is waiting: it gives up once nothing has
// moved for as long as patience.
func (o *IO) Drain(patience time.Duration) {
	const maxRounds = 30
	start := o.copied.Load()
	for last, round := start, 0; round < maxRounds; round++ {
		select {
		case <-o.drained:
			return
		case <-time.After(patience):
		}
		now := o.copied.Load()
		if now == last || now-start > maxAfterExit {
			return
		}
		last = now
	}
}

// Close drops any output that is still on its way.
func (o *IO) Close() {
	for _, stream := range []net.Conn{o.streams.Stdin, o.streams.Stdout, o.streams.Stderr} {
		if stream != nil {
			_ = stream.SetWriteDeadline(time.Unix(1, 0)) // never fails
		}
	}
	for i := len(o.closers) - 1; i >= 0; i-- {
		o.closers[i].Close()
	}
}
