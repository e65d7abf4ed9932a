package login

import (
	"context"
	"path/filepath"

	"github.com/agentvm/agentvm/policy/signin"
)

// A credential that appears in a home was typed into the agent by its user, or was planted there by code in the sandbox so
// that it can upload to a stranger's account. Either way it moves to the store, where it is not used until the user has accepted it.

func (s Store) entered(home string, flow *signin.Flow) entry {
	return entry(filepath.Join(s.dir(home), "entered", flow.Secret+".json"))
}

// TakeEntered moves the agent's real credentials out of a home, and returns the flows of those that are new.
// It leaves a home that is still to be migrated alone.
func (v View) TakeEntered(h Home) (taken []*signin.Flow, err error) {
	if !v.Store.isMigrated(h.Name) {
		return nil, nil
	}
	inHome := h.realLogins()
	for _, flow := range signin.Of(v.Agent) {
		l, ok := inHome[flow]
		if !ok {
			continue
		}
		if inUse, _ := v.inSlot(formatOf(flow).slot); inUse.Access != l.Access { // a store that cannot be read stops the next run
			if err := v.Store.entered(v.projectHome(), flow).save(l); err != nil {
				return taken, err
			}
			taken = append(taken, flow)
		}
		if err := h.takeOut(flow); err != nil {
			return taken, err
		}
	}
	return taken, nil
}

// Entered is a credential that waits for the user's answer.
type Entered struct {
	Flow  *signin.Flow
	login Login
	entry entry
}

// Entered returns those that were taken out of the homes of the project and its worktrees.
func (v View) Entered() (waiting []Entered, err error) {
	for _, flow := range signin.Of(v.Agent) {
		e := Entered{Flow: flow, entry: v.Store.entered(v.projectHome(), flow)}
		if e.login, err = e.entry.load(); err != nil {
			return nil, err
		} else if e.login.check() == nil {
			waiting = append(waiting, e)
		}
	}
	return waiting, nil
}

// Ending returns enough of the credential for its owner to know it. It is a guest's text.
func (e Entered) Ending() string {
	const shown = 6
	return e.login.Access[len(e.login.Access)-min(shown, len(e.login.Access)/4):]
}

// Discard forgets it.
func (e Entered) Discard() error {
	_, err := e.entry.remove()
	return err
}

// Accept makes it the login of the sandbox's project.
func (v View) Accept(ctx context.Context, e Entered) error {
	if err := v.add(ctx, e.Flow, e.login, false); err != nil {
		return err
	}
	return e.Discard()
}
