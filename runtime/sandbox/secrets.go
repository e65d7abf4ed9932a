package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/log"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/runtime/printable"
	"github.com/agentvm/agentvm/runtime/secrets"
)

// Process returns the guest's form of an exec.
func (c *Container) Process(ctx context.Context, host *specs.Process) (*specs.Process, error) {
	if err := c.sandbox.vault.TakeVariables(host.Env); err != nil {
		return nil, err
	}
	process := c.sandbox.process(host)
	return process, c.hideSecrets(ctx, process)
}

// hideSecrets puts placeholders into a process of the guest's. A secret that the container
// has in a file is in its variable too.
func (c *Container) hideSecrets(ctx context.Context, process *specs.Process) error {
	var added []string
	for _, name := range slices.Sorted(maps.Keys(c.placeholders)) {
		if !slices.ContainsFunc(process.Env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") }) {
			added = append(added, name+"="+c.placeholders[name])
		}
	}
	process.Env = append(process.Env, c.sandbox.policy.Environment(added)...)
	c.steadyGit(process)
	if c.sandbox.vault.Hide(process); c.bundle.IsPause() {
		return nil
	}
	return c.sandbox.briefGuest(ctx)
}

// mirrorInterval is how long a secret's file can be out of date. kubelet takes up to a minute.
const mirrorInterval = time.Second

// mirrors are the copies that the guest has of the volumes with secrets.
type mirrors struct {
	mu sync.Mutex
	// problems holds the last one of each, which has been logged.
	problems map[*secrets.Mirror]string
	follow   sync.Once
}

// addMirrors makes a container's copies, and keeps them current until it is removed.
func (c *Container) addMirrors(made []*secrets.Mirror) error {
	s := c.sandbox
	s.mirrors.mu.Lock()
	defer s.mirrors.mu.Unlock()
	c.mirrors, c.placeholders = made, map[string]string{}
	// Those with named files come first, so that the others can recognise the values.
	slices.SortFunc(made, func(a, b *secrets.Mirror) int { return len(b.Files) - len(a.Files) })
	for _, m := range made {
		placeholders, err := m.Read(s.vault, true)
		if err != nil {
			return fmt.Errorf("the mount at %s: %w", m.Destination, err)
		}
		maps.Copy(c.placeholders, placeholders)
	}
	for _, m := range made {
		if err := os.MkdirAll(c.bundle.Path(mirrorDir), 0o700); err != nil {
			return err
		}
		if err := m.Write(s.vault.Scrubber()); err != nil {
			return err
		}
		s.mirrors.problems[m] = ""
		s.mirrors.follow.Do(func() { s.every(mirrorInterval, s.refreshMirrors) })
	}
	return nil
}

// refreshMirrors leaves a copy as it is while its volume has no valid value.
func (s *Sandbox) refreshMirrors() {
	s.mirrors.mu.Lock()
	defer s.mirrors.mu.Unlock()
	failures := map[*secrets.Mirror]error{}
	for m := range s.mirrors.problems {
		_, failures[m] = m.Read(s.vault, false)
	}
	for m, err := range failures {
		problem := ""
		// independent: the last contents are scrubbed anew even if reading failed
		if err = errors.Join(err, m.Write(s.vault.Scrubber())); err != nil {
			problem = printable.Line(err.Error())
		}
		if problem != "" && problem != s.mirrors.problems[m] && s.life.Err() == nil {
			log.G(s.life).Warnf("the mount at %s keeps its last contents: %s", m.Destination, problem)
		}
		s.mirrors.problems[m] = problem
	}
}

func (c *Container) releaseMirrors() {
	s := c.sandbox
	s.mirrors.mu.Lock()
	defer s.mirrors.mu.Unlock()
	for _, m := range c.mirrors {
		delete(s.mirrors.problems, m)
	}
	c.mirrors = nil
}
