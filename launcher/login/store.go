package login

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/internal/statefile"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/policy/signin"
)

const storeVersion = 1

// Store is the directory with a user's logins:
//
//	shared/SECRET.json       for every sandbox
//	homes/NAME/SECRET.json   for one home
//	homes/NAME/entered/      those that were entered in that sandbox, until the user accepts them
//	homes/NAME/migrated      the logins that the home held have been moved here
//	invalid/DIGEST           a refresh token that its server has refused
//	SECRET.lock              held while a login is refreshed or replaced
type Store string

// shared stands for the name of a home in the entries that are for all.
const shared = ""

func (s Store) dir(home string) string {
	if home == shared {
		return filepath.Join(string(s), "shared")
	}
	return filepath.Join(string(s), "homes", home)
}

func (s Store) migratedMark(home string) string { return filepath.Join(s.dir(home), "migrated") }

func (s Store) isMigrated(home string) bool {
	_, err := os.Stat(s.migratedMark(home))
	return err == nil
}

// entry is one file of the store.
type entry string

func (s Store) entry(home string, flow *signin.Flow) entry {
	return entry(filepath.Join(s.dir(home), flow.Secret+".json"))
}

type record struct {
	Version int `json:"version"`
	Login
}

func (e entry) load() (Login, error) {
	r, err := statefile.Read[record](string(e), storeVersion)
	if errors.Is(err, fs.ErrNotExist) {
		return Login{}, nil
	} else if errors.Is(err, statefile.ErrDamaged) {
		err = fmt.Errorf("%w; remove it, and sign in again with `agentvm login`", err)
	}
	return r.Login, err
}

func (e entry) save(l Login) error { return project.WriteJSON(string(e), record{storeVersion, l}) }

func (e entry) remove() (existed bool, err error) {
	if err = os.Remove(string(e)); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// lock keeps every other process and goroutine from changing the flow's logins.
func (s Store) lock(ctx context.Context, flow *signin.Flow) (unlock func(), err error) {
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(string(s), flow.Secret+".lock"))
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return nil, fmt.Errorf("wait for another agentvm that is refreshing the login: %w", err)
	}
	return func() { _ = lock.Close() }, nil // the lock ends with the process too
}

func (s Store) invalidMark(l Login) string {
	return filepath.Join(string(s), "invalid", fmt.Sprintf("%x", sha256.Sum256([]byte(l.Refresh))))
}

// markInvalid leaves the login where it is, which can be an agent's own file.
func (s Store) markInvalid(l Login) error {
	if err := os.MkdirAll(filepath.Dir(s.invalidMark(l)), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(s.invalidMark(l), nil, 0o600)
}

func (s Store) isInvalid(l Login) bool {
	if l.Refresh == "" {
		return l.hasExpired()
	}
	_, err := os.Stat(s.invalidMark(l))
	return err == nil
}

func (s Store) homes() (names []string) {
	entries, _ := os.ReadDir(filepath.Join(string(s), "homes")) // there may be none yet
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

// HomesSignedIn returns the names of the homes that have a login of their own for an agent.
func (s Store) HomesSignedIn(agent string) []string {
	return slices.DeleteFunc(s.homes(), func(home string) bool {
		return !slices.ContainsFunc(signin.Of(agent), func(flow *signin.Flow) bool {
			l, _ := s.entry(home, flow).load() // one that cannot be read is not used
			return l.Access != "" && !s.isInvalid(l)
		})
	})
}

// Logout removes an agent's logins, those of single homes too, and returns how many there were.
func (s Store) Logout(ctx context.Context, agent string) (count int, err error) {
	for _, flow := range signin.Of(agent) {
		removed, err := s.remove(ctx, flow, append(s.homes(), shared)...)
		if count += removed; err != nil {
			return count, err
		}
	}
	return count, nil
}

func (s Store) remove(ctx context.Context, flow *signin.Flow, homes ...string) (count int, err error) {
	unlock, err := s.lock(ctx, flow)
	if err != nil {
		return 0, err
	}
	defer unlock()
	for _, home := range homes {
		if _, err := s.entered(home, flow).remove(); err != nil {
			return count, err
		}
		if existed, err := s.entry(home, flow).remove(); err != nil {
			return count, err
		} else if existed {
			count++
		}
	}
	return count, nil
}

// ForgetHome removes the logins of a home that has been removed.
func (s Store) ForgetHome(name string) error { return os.RemoveAll(s.dir(name)) }
