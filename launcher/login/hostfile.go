package login

import (
	"context"
	"errors"
	"os"
	"os/user"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/launcher/jsonfile"
	"github.com/agentvm/agentvm/policy/signin"
)

// hostFile is the agent's own file on the host. The agent there refreshes the login in it too.
type hostFile struct {
	format
	path string
	// claim is set for a refresh.
	claim *claim
}

// claim keeps the agent on the host from spending a refresh token while agentvm does.
type claim struct {
	// refresh is the token that the file is expected to have.
	refresh string
	// lease is nil if there is none, or it has ended.
	lease   *lease
	unlocks []func()
}

func (c *claim) release() {
	if c.lease != nil {
		c.lease.release()
	}
	for i := len(c.unlocks) - 1; i >= 0; i-- {
		c.unlocks[i]()
	}
	c.lease, c.unlocks = nil, nil
}

const (
	claudeRefreshStale, claudeWriteStale = time.Minute, 15 * time.Second
	// leaseBreakTime is the kernel's default for how long a lease can keep others waiting.
	leaseBreakTime = 45 * time.Second
	// rewriteTime is how long a file that an agent writes in place can be empty or half written.
	rewriteTime = 500 * time.Millisecond
)

// claimed returns the file with the agent's refreshes held off, each agent in the way that works for it.
// inFlight is how long one that has already begun may take. The caller must release the claim, also after an error.
func (h hostFile) claimed(ctx context.Context, refresh string, inFlight time.Duration) (hostFile, error) {
	h.claim = &claim{refresh: refresh}
	switch h.flow {
	case signin.Claude:
		// Older releases take only the second.
		dir := filepath.Dir(h.path)
		for _, path := range []string{filepath.Join(dir, ".oauth_refresh.lock"), jsonfile.At(dir).String() + ".lock"} {
			unlock, err := dirLock{path, claudeRefreshStale}.acquire(ctx)
			if err != nil {
				return h, err
			}
			h.claim.unlocks = append(h.claim.unlocks, unlock)
		}
	case signin.Codex, signin.OpenCodeOpenAI:
		h.claim.lease = h.leaseWhenQuiet(ctx, inFlight)
	}
	// Gemini's refresh token does not rotate, so both can use it.
	return h, ctx.Err()
}

// leaseWhenQuiet returns a lease that no writer has waited on for some time. An agent that read the file just
// before the lease may be refreshing. It then comes to write the file, and is let through.
func (h hostFile) leaseWhenQuiet(ctx context.Context, quiet time.Duration) *lease {
	for ctx.Err() == nil {
		l := takeLease(ctx, h.path)
		if l == nil {
			return nil
		}
		for start := time.Now(); !l.hasWriter() && pause(ctx, lockPoll); {
			if time.Since(start) > quiet && !l.hasWriter() {
				return l
			}
		}
		l.release()
		pause(ctx, lockPoll)
	}
	return nil
}

func (h hostFile) open() jsonfile.File {
	file := jsonfile.At(h.path)
	if h.cipher != nil {
		host, _ := os.Hostname() // with another name the file does not decrypt
		if me, err := user.Current(); err == nil {
			file.Cipher = h.cipher(host, me.Username)
		}
	}
	return file
}

// object waits for another agentvm's lease, and for an agent that is writing the file.
func (h hostFile) object() (*jsonfile.Object, error) {
	if h.claim != nil && h.claim.lease != nil {
		data, err := h.claim.lease.contents()
		if err != nil {
			return nil, err
		}
		return h.open().Parse(data)
	}
	for start := time.Now(); ; time.Sleep(lockPoll) {
		o, err := h.open().Read()
		info, statErr := os.Stat(h.path)
		isTorn := statErr == nil && (err != nil || o.IsEmpty()) && time.Since(info.ModTime()).Abs() < rewriteTime
		if !isTorn && !errors.Is(err, syscall.EWOULDBLOCK) || time.Since(start) > leaseBreakTime {
			return o, err
		}
	}
}

// load takes a file that cannot be read for one without a login, since it is not agentvm's to mend.
func (h hostFile) load() (Login, error) {
	o, err := h.object()
	if err != nil {
		logrus.WithError(err).Info("read the agent's login on the host")
		return Login{}, nil
	}
	// Codex keeps both, and says which is in use.
	if h.flow == signin.Codex && o.Get("auth_mode").Str == "apikey" {
		return Login{}, nil
	}
	return h.read(o), nil
}

// save needs a claim, which may have been released, and replaces only that login. If the user has signed in or out on the host since, that stands.
func (h hostFile) save(l Login) error {
	if h.flow == signin.Claude {
		ctx, cancel := context.WithTimeout(context.Background(), 2*claudeWriteStale)
		defer cancel()
		unlock, err := dirLock{filepath.Join(filepath.Dir(h.path), ".storage-write.lock"), claudeWriteStale}.acquire(ctx)
		if err != nil {
			return err
		}
		defer unlock()
	}
	o, err := h.object()
	if err != nil || h.read(o).Refresh != h.claim.refresh {
		return err
	}
	if h.write(o, l); h.claim.lease != nil {
		err = h.claim.lease.write(o)
	} else {
		err = h.open().Write(o)
	}
	if err == nil {
		h.claim.refresh = l.Refresh
	}
	return err
}

// awaitOther waits for the file to have another refresh token than one that the agent may just have spent.
func (h hostFile) awaitOther(ctx context.Context, refresh string, patience time.Duration) {
	for start := time.Now(); time.Since(start) < patience; {
		if l, _ := h.load(); l.Refresh != refresh || !pause(ctx, lockPoll) {
			return
		}
	}
}
