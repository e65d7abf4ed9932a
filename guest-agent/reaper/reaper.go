// Package reaper collects every child of PID 1, and tells those who wait for one.
// Nothing else in the agent may wait for a process.
package reaper

import (
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Reaper is safe for concurrent use.
type Reaper struct {
	mu      sync.Mutex
	waiting map[int]*Process
	// early holds the statuses of unknown processes while a launch is under way,
	// because a process can end before its pid has been read.
	early    map[int]int
	launches int
}

// Process is a child, or an orphan that has become one.
type Process struct {
	Pid    int
	reaper *Reaper
	done   chan struct{}
	status int // set before done is closed
}

// Start starts reaping.
func Start() *Reaper {
	r := &Reaper{waiting: map[int]*Process{}, early: map[int]int{}}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGCHLD)
	go func() {
		for range signals {
			r.reap()
		}
	}()
	return r
}

func (r *Reaper) reap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var ws unix.WaitStatus
		pid, _ := unix.Wait4(-1, &ws, unix.WNOHANG, nil) // the only error is that there is no child
		if pid <= 0 {
			return
		}
		status := ws.ExitStatus()
		if ws.Signaled() {
			status = 128 + int(ws.Signal())
		}
		if p := r.waiting[pid]; p != nil {
			delete(r.waiting, pid)
			p.end(status)
		} else if r.launches > 0 {
			r.early[pid] = status
		}
	}
}

// Run starts a program. A file that is nil is closed in it.
func (r *Reaper) Run(path string, argv []string, files []*os.File) (*Process, error) {
	attributes := &syscall.ProcAttr{}
	for _, f := range files {
		attributes.Files = append(attributes.Files, f.Fd())
	}
	defer runtime.KeepAlive(files)
	return r.Launch(func() (int, error) { return syscall.ForkExec(path, argv, attributes) })
}

// Launch returns the process whose pid launch returns.
func (r *Reaper) Launch(launch func() (pid int, err error)) (*Process, error) {
	r.mu.Lock()
	r.launches++
	r.mu.Unlock()
	pid, err := launch()
	r.mu.Lock()
	defer r.mu.Unlock()
	status, ended := r.early[pid]
	if r.launches--; r.launches == 0 {
		clear(r.early)
	}
	if err != nil {
		return nil, err
	}
	p := &Process{Pid: pid, reaper: r, done: make(chan struct{})}
	if ended {
		delete(r.early, pid)
		p.end(status)
	} else {
		r.waiting[pid] = p
	}
	return p, nil
}

func (p *Process) end(status int) {
	p.status = status
	close(p.done)
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait returns the exit status, or 128 plus the number of the fatal signal.
func (p *Process) Wait() int {
	<-p.done
	return p.status
}

// Signal does nothing to a process that has ended, whose pid may be another's by now.
func (p *Process) Signal(sig unix.Signal) error {
	p.reaper.mu.Lock()
	defer p.reaper.mu.Unlock()
	if p.reaper.waiting[p.Pid] != p {
		return nil
	}
	return unix.Kill(p.Pid, sig)
}
