package layers

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/approval"
)

// Pin is which repository's settings a checkout gets.
//
// A checkout's origin is believed when it is first seen, and is then pinned. It is
// not believed in a directory that a sandbox has had, or inside another checkout.
type Pin struct {
	// Origin is the one in force. It differs from the checkout's own until the
	// user has approved that.
	Origin string
	// Endpoint is its SCHEME:PORT, unless that is HTTPS or SSH on the usual port.
	Endpoint string
	// firstSight is set if the checkout has no pin yet, and can have one unasked.
	firstSight bool
}

// FindPin looks up what is on record for a checkout.
func FindPin(store approval.Store, c Checkout) (Pin, error) {
	pin, known, err := pinned(store, c.Dir)
	if known || err != nil {
		return pin, err
	}
	// A new worktree shares the config that an agent may have edited in another.
	if pin, known, err = pinned(store, cmp.Or(c.gitDir, c.Dir)); !known {
		pin = c.claim()
	}
	pin.firstSight = c.unreadable == nil && (c.gitDir != "" || !HoldsHome(c.Dir))
	return pin, err
}

// claim returns the pin that the checkout's own config asks for.
func (c Checkout) claim() Pin { return Pin{Origin: c.Origin, Endpoint: endpointOf(c.remote)} }

// describe returns the origin with any unusual endpoint, or "".
func (p Pin) describe() string {
	if p.Endpoint == "" {
		return p.Origin
	}
	return p.Origin + " (" + p.Endpoint + ")"
}

// pinned returns the nearest pin at or above a directory. One that a sandbox has had,
// with no pin, is known to have no origin.
func pinned(store approval.Store, start string) (pin Pin, known bool, err error) {
	for dir := range Upward(start) {
		r, err := store.Load(dir)
		if err != nil {
			return Pin{}, false, err
		}
		if r.Origin != nil {
			return Pin{Origin: *r.Origin, Endpoint: r.OriginEndpoint}, true, nil
		}
		known = known || r.Writable
	}
	return Pin{}, known, nil
}

func (s *Stack) hasSettings(origin string) bool {
	_, err := os.Stat(s.Dirs.Repository(origin))
	return origin != "" && err == nil
}

// readRepository returns the user's settings for the pinned origin, and the
// restrictions of any other that the checkout claims.
func (s *Stack) readRepository() (layers []layer, err error) {
	if s.pin, err = FindPin(s.Dirs.Approvals(), s.Checkout); err != nil {
		return nil, err
	}
	if _, err := os.Stat(s.Dirs.Repository("")); err == nil && s.Checkout.unreadable != nil && s.pin.Origin == "" {
		return nil, fmt.Errorf("cannot tell which of your repository settings apply: %w", s.Checkout.unreadable)
	}
	for _, origin := range slices.Compact([]string{s.pin.Origin, s.Checkout.Origin}) {
		if !s.hasSettings(origin) {
			continue
		}
		found, problem := readUserDir(policy.RepositoryLayer, s.Dirs.Repository(origin))
		for i := range found {
			found[i].narrowOnly = origin != s.pin.Origin || s.Tier == policy.Untrusted && s.pin.firstSight
		}
		layers, err = append(layers, found...), errors.Join(err, problem)
	}
	if s.Repinning() != "" && (s.hasSettings(s.pin.Origin) || s.hasSettings(s.Checkout.Origin)) {
		s.noteRepinning()
	}
	return layers, err
}

func (s *Stack) noteRepinning() {
	note := policy.Source{Place: s.Checkout.Root}.Notef("this checkout is pinned to %s, and its origin is now %s; `agentvm trust` accepts that",
		cmp.Or(s.pin.describe(), "no repository"), cmp.Or(s.Checkout.claim().describe(), "not set"))
	if !slices.Contains(s.Notes, note) {
		s.note(note)
	}
}

// hostOf returns the host in an origin, unless that is on this machine or could stand for more than one.
func hostOf(origin string) string {
	host, _, _ := strings.Cut(origin, "/")
	if _, err := policy.ParseDestination(net.JoinHostPort(host, "443")); err != nil || host == "local" {
		return ""
	}
	return host
}

// OriginHost returns that of the pinned origin, if there is one.
func (s *Stack) OriginHost() string { return hostOf(s.pin.Origin) }

// originRules are for git over HTTPS and SSH. An agent's profile narrows them.
func (s *Stack) originRules() []string {
	if s.Repinning() != "" {
		s.noteRepinning()
	}
	if s.OriginHost() == "" {
		return nil
	}
	return []string{net.JoinHostPort(s.OriginHost(), "443"), net.JoinHostPort(s.OriginHost(), "22")}
}

// Repinning says, to follow "the sandbox will", what accepting the checkout's own
// origin would change. It is empty if nothing.
func (s *Stack) Repinning() string {
	now, claimed := s.pin.Origin, s.Checkout.Origin
	switch {
	case s.pin.describe() == s.Checkout.claim().describe():
		return ""
	case now == claimed, !s.hasSettings(now) && !s.hasSettings(claimed):
		if hostOf(claimed) == "" {
			return ""
		}
		return "reach " + s.Checkout.claim().describe() + ", where a profile allows @origin"
	case !s.hasSettings(claimed):
		return fmt.Sprintf("no longer have your settings for %q", now)
	case !s.hasSettings(now):
		return fmt.Sprintf("have your settings for %q", claimed)
	}
	return fmt.Sprintf("have your settings for %q, in place of those for %q", claimed, now)
}

// Repin accepts the checkout's own origin.
func (s *Stack) Repin() error { return s.pinTo(s.Checkout.claim()) }

func (s *Stack) pinTo(pin Pin) error {
	return s.Dirs.Approvals().Update(s.Checkout.Root, func(r *approval.Record) { r.Origin, r.OriginEndpoint = &pin.Origin, pin.Endpoint })
}
