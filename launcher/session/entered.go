package session

import (
	"context"
	"fmt"
	"slices"

	"github.com/agentvm/agentvm/launcher/login"
	"github.com/agentvm/agentvm/policy/signin"
)

// This file deals with the keys that are typed into an agent in a session that may not sign in.

// offerEntered comes before a session. It asks the user about each such key, and declares those that they accept.
func (l *Launcher) offerEntered(ctx context.Context, w *Wish) error {
	s := &w.signIn
	if s.view.Agent == "" {
		return nil
	}
	// An editor's or SSH's session has no end at which to do this, and neither has one that was killed.
	if _, err := s.view.TakeEntered(s.homes[0]); err != nil {
		l.UI.Warn("move the key that was entered in the sandbox to the host: " + err.Error())
	}
	waiting, err := s.view.Entered()
	if err != nil {
		return err
	}
	accepted := false
	for _, e := range slices.DeleteFunc(waiting, func(e login.Entered) bool { return w.withholds(e.Flow) }) {
		what := fmt.Sprintf("credential (%s, ending in %q)", e.Flow.Account, e.Ending())
		switch {
		case l.UI.CanConfirm == nil || !l.UI.CanConfirm():
			l.UI.Warn(fmt.Sprintf("a %s that was entered in the sandbox is not in use; run %s on a terminal to accept or discard it", what, e.Flow.Agent))
		case l.UI.Confirm(fmt.Sprintf("A %s was entered in the sandbox. If you did not enter it, it may be a stranger's. Use it for this project?", what)):
			accepted, err = true, s.view.Accept(ctx, e)
		case ctx.Err() != nil:
			return context.Cause(ctx)
		default:
			err = e.Discard()
		}
		if err != nil {
			return err
		}
	}
	if accepted {
		return w.declareLogins()
	}
	return nil
}

// dropMisdirected removes the keys that were typed in for a provider of the user's own. As logins they would go to the default one.
func (r Run) dropMisdirected() error {
	s := r.Wish.signIn
	dropped, err := s.homes[0].Drop(slices.DeleteFunc(signin.Of(s.view.Agent), func(flow *signin.Flow) bool { return !r.Wish.isReplaced(flow) }))
	for _, flow := range dropped {
		r.UI.Warn(fmt.Sprintf("the key that was entered in the sandbox (%s) has been removed, since a login does not follow your base URL; export it instead", flow.Account))
	}
	return err
}

// clearHome follows a session. It leaves the home with no real credential, and with a placeholder for each login.
func (r Run) clearHome(signedIn bool) error {
	w, s := r.Wish, r.Wish.signIn
	if w.SigningIn {
		return nil
	}
	hadReal := s.homes[0].HasReal(s.view.Agent)
	taken, err := s.view.TakeEntered(s.homes[0])
	for _, flow := range taken {
		r.UI.Warn(fmt.Sprintf("the credential that was entered in the sandbox (%s) has moved to the host; the next run on a terminal asks whether to use it", flow.Account))
	}
	if err != nil || !hadReal && !signedIn {
		return err
	}
	logins, err := s.view.Logins()
	if err != nil {
		return err
	}
	logins = slices.DeleteFunc(logins, func(f login.Found) bool { return w.withholds(f.Flow) })
	for _, warning := range s.homes[0].Place(s.view.Agent, logins, w.guestEnv()).Warnings {
		r.UI.Warn(warning)
	}
	return nil
}
