package session

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/agentvm/agentvm/launcher/agent"
	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/launcher/keeper"
	"github.com/agentvm/agentvm/launcher/login"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/launcher/terminal"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/signin"
)

// signIn is the part of a run that concerns its agent's logins.
type signIn struct {
	// agent is the run's, or else the one whose profile it has.
	agent agent.Agent
	view  login.View
	// homes are the sandbox's, and for a worktree its project's, which it can read.
	homes []login.Home
	found []login.Found
	// hasCredential is set if the agent has a login, a key or a provider of the user's own.
	hasCredential bool
	placed        login.Placed
	// unsent names the logins that do not follow the run to its provider, if it has no key for that.
	unsent []string
}

// settings returns those that declare the logins which exist.
func (s signIn) settings() (ss policy.Settings) {
	for _, found := range s.found {
		ss = append(ss, found.Flow.Settings()...)
	}
	return ss
}

// findLogins looks for those that the run may use, and declares them to the runtime as secrets.
func (w *Wish) findLogins(store project.Store) (err error) {
	id, s := w.Record.Identity, &w.signIn
	s.homes, s.view.Store = []login.Home{{Name: id.Name(), Dir: store.Home(id)}}, login.Store(w.Stack.Dirs.Logins())
	if id.Worktree != "" {
		id.Worktree = ""
		s.homes = append(s.homes, login.Home{Name: id.Name(), Dir: store.Home(id)})
	}
	if s.agent = w.Agent; s.agent.Name == "" {
		s.agent, _ = agent.Find(w.Plan.Profile)
	}
	s.hasCredential = w.Stack.UsesOwnProvider() || w.hasKey()
	if s.agent.Name == "" || id.Tier == policy.Untrusted {
		return nil
	}
	s.view.Agent, s.view.Shared, s.view.KeepsSignIns = s.agent.Name, true, id.Tier != policy.Owner && !w.SigningIn
	for _, h := range s.homes {
		s.view.Homes = append(s.view.Homes, h.Name)
	}
	if env := w.hostEnv(); env != nil {
		s.view.HostFiles = login.HostFiles(s.agent.Name, func(name string) string { return box.Getenv(env, name) })
	}
	return w.declareLogins()
}

// declareLogins also names the OAuth logins that do not exist yet, so that signing in takes no new VM.
func (w *Wish) declareLogins() (err error) {
	s := &w.signIn
	if s.view.Agent == "" {
		return nil
	}
	if s.found, err = s.view.Logins(); err != nil {
		return err
	}
	s.unsent = nil
	for _, f := range s.found {
		if w.isReplaced(f.Flow) && !w.hasKey() {
			s.unsent = append(s.unsent, f.Flow.Secret)
		}
	}
	s.found = slices.DeleteFunc(s.found, func(f login.Found) bool { return w.withholds(f.Flow) })
	s.hasCredential = s.hasCredential || len(s.found) > 0
	var added, closed policy.Settings
	for _, flow := range signin.Of(s.agent.Name) {
		exists := slices.ContainsFunc(s.found, func(f login.Found) bool { return f.Flow == flow })
		if w.withholds(flow) || !exists && (flow.Endpoints == nil || w.isSolitary()) {
			// The gateway would not intercept its sign-in, and the guest would get the real tokens.
			closed = append(closed, flow.EndpointGrants()...)
			continue
		}
		added = append(added, flow.Settings().Where(func(s policy.Setting) bool { return !w.sets(s.Key, flow) })...)
		if exists && (w.isSolitary() || flow.OutsideProfile && w.Plan.Profile == flow.Agent) && !w.closesNetwork() {
			added = append(added, flow.Grants()...)
		}
	}
	annotations, err := added.Annotations()
	for name, value := range annotations {
		w.Spec.Annotations[name] = sorted(w.Spec.Annotations[name] + "," + value)
	}
	if err != nil {
		return err
	}
	return w.dropGrants(closed)
}

// sets reports whether the policy has a setting of its own for a login.
func (w *Wish) sets(key *policy.Key, flow *signin.Flow) bool {
	return slices.ContainsFunc(w.Plan.Settings.Of(key), func(s policy.Setting) bool { return s.Name == flow.Secret })
}

// hasKey reports whether the agent has one of its own variables, or its provider any key.
func (w *Wish) hasKey() bool {
	return w.Stack.UsesOwnProvider() && len(w.Stack.Provider.Settings.Of(policy.KeySecret)) > 0 ||
		slices.ContainsFunc(w.signIn.agent.Keys, func(name string) bool { return box.Getenv(w.guestEnv(), name) != "" })
}

// isReplaced reports whether a login is for a default provider that the run does not use. The user can name other hosts for it.
func (w *Wish) isReplaced(flow *signin.Flow) bool {
	return slices.ContainsFunc(flow.Hosts, w.Stack.Provider.ReplacesHost) && !w.sets(policy.KeySecret, flow)
}

// withholds reports whether the run goes without a login.
func (w *Wish) withholds(flow *signin.Flow) bool {
	return w.isReplaced(flow) || w.Plan.Settings.Has(policy.KeyEnvDeny, flow.Secret) || w.isSolitary() && flow.Requests == nil
}

// LoginNotes say why an agent that is signed in will find no credential.
func (w *Wish) LoginNotes() (notes []policy.Note) {
	for _, name := range w.signIn.unsent {
		notes = append(notes, policy.Note{Message: fmt.Sprintf(
			"the login %s does not follow your base URL, and no key is set for that provider; set its key, or send the login there with --secret %[1]s=HOST", name)})
	}
	return notes
}

// dropGrants takes some values of http_grant out of the spec.
func (w *Wish) dropGrants(grants policy.Settings) error {
	name := policy.KeyHTTPGrant.AnnotationName()
	dropped, err := grants.Annotations()
	if all, ok := w.Spec.Annotations[name]; ok {
		isDropped := func(grant string) bool { return slices.Contains(strings.Split(dropped[name], ","), grant) }
		w.Spec.Annotations[name] = strings.Join(slices.DeleteFunc(strings.Split(all, ","), isDropped), ",")
	}
	return err
}

// closesNetwork reports whether a layer above the profiles has asked for no network.
func (w *Wish) closesNetwork() bool {
	return slices.Concat(w.Stack.Layers...).Where(func(s policy.Setting) bool {
		return s.Source.Layer != policy.BundledLayer && s.Source.Layer != policy.ProfileLayer
	}).DropsEgress()
}

func (w *Wish) isSolitary() bool {
	return w.Record.Environment == policy.InSolitary || w.Plan.Profile == string(policy.InSolitary)
}

// hostEnv returns the user's variables, or nil if the agent's files on the host are not to be read.
func (w *Wish) hostEnv() []string {
	if !w.Plan.Settings.IsOn(policy.KeyCopySettings) || w.Record.Tier == policy.Untrusted {
		return nil
	}
	return w.Stack.Checkout.Tools().Environ()
}

// guestEnv returns the run's own variables as its processes have them, with no secret's value.
func (w *Wish) guestEnv() []string {
	var names, inFiles []string
	for _, s := range w.Plan.Settings.Of(policy.SecretKeys...) {
		if names = append(names, s.Name); s.Key == policy.KeySecretFile {
			inFiles = append(inFiles, s.Name+"="+policy.Placeholder(s.Name, ""))
		}
	}
	for _, v := range w.Plan.Env {
		if policy.IsKnownSecret(v.Name) {
			names = append(names, v.Name)
		}
	}
	return box.Merged(inFiles, box.WithPlaceholders(w.Spec.Env, names))
}

// migrateLogins takes the logins out of the homes that the sandbox can read, and reports whether there were any.
func (l *Launcher) migrateLogins(ctx context.Context, w *Wish) (moved bool, err error) {
	for _, h := range w.signIn.homes {
		flows, err := w.signIn.view.Store.Migrate(ctx, h)
		if err != nil {
			return false, fmt.Errorf("move the logins in %s to the host's store: %w", h.Dir, err)
		}
		for _, flow := range flows {
			moved = true
			l.UI.Warn(fmt.Sprintf("the login of %s (%s) has moved from the sandbox's home to the host, and is still for this project alone; "+
				"`agentvm login %[1]s` makes one for all", flow.Agent, flow.Account))
		}
	}
	if moved {
		err = w.declareLogins()
	}
	return moved, err
}

// secrets returns what the keeper needs to answer the sandbox's gateway.
func (w *Wish) secrets() *keeper.Secrets {
	return &keeper.Secrets{Sources: w.Sources, Logins: *withUsersProxy(w.logins())}
}

// logins leaves out the user's proxy, whose password is not to be stored.
func (w *Wish) logins() login.Config {
	c := login.Config{View: w.signIn.view}
	if _, err := os.Stat(w.Stack.Node.Path); !errors.Is(err, fs.ErrNotExist) {
		c.Route.NodeConfig = w.Stack.Node.Path
	}
	return c
}

func withUsersProxy(c login.Config) *login.Config {
	c.Route.Proxy = *httpproxy.FromEnvironment()
	return &c
}

// setUpAgent gives the home its placeholders, and answers the agent's first screens. It returns variables for the session.
func (l *Launcher) setUpAgent(w *Wish) []string {
	s := &w.signIn
	if !w.Record.Environment.Isolates() || s.agent.Name == "" {
		return nil
	}
	logins, env := s.found, w.guestEnv()
	if w.SigningIn {
		logins, env = nil, nil
	}
	s.placed = s.homes[0].Place(s.agent.Name, logins, env)
	setup := agent.Setup{
		Home: s.homes[0].Dir, HostEnv: w.hostEnv(), Trusted: w.trustedDirs(), Env: slices.Concat(env, s.placed.Env), HasCredential: s.hasCredential, SigningIn: w.SigningIn,
	}
	for _, found := range logins {
		setup.Logins = append(setup.Logins, found.Flow)
	}
	// The sandbox may have put something in the way, which must not lock its user out.
	if err := s.agent.Prepare(setup); err != nil {
		l.UI.Warn(fmt.Sprintf("%s may ask its first questions again: %v", s.agent.Name, err))
	}
	for _, warning := range s.placed.Warnings {
		l.UI.Warn(warning)
	}
	return s.placed.Env
}

// trustedDirs returns those that the agent is not to ask about.
func (w *Wish) trustedDirs() []string {
	if !w.Plan.Settings.IsOn(policy.KeySkipPermissions) {
		return nil
	}
	return slices.Compact([]string{w.Record.Project, w.Stack.Checkout.Dir})
}

// permission says whether a command may sign in.
func (w *Wish) permission(command []string) login.Permission {
	s := w.signIn
	isAgent := len(command) > 0 && command[0] == s.agent.Name
	switch {
	case s.view.Agent == "":
		return login.Never
	case w.SigningIn, isAgent && s.agent.SignsIn(command[1:]):
		return login.Asked
	case s.hasCredential || !terminal.IsInteractive():
		return login.Never
	case isAgent:
		return login.FirstForAll
	}
	return login.FirstForProject
}

// permitSignIn lets the sandbox sign in, if the run's command may, until end is called. That returns the new logins.
func (r Run) permitSignIn(ctx context.Context) (end func() ([]login.Found, error), err error) {
	s, permission, since := r.Wish.signIn, r.Wish.permission(r.Wish.command), time.Now()
	if s.view.Agent == "" || r.Session == nil || r.Session.Outdated {
		return func() ([]login.Found, error) { return nil, nil }, nil
	}
	var hold *os.File
	if permission != login.Never {
		hold, err = keeper.Permit(r.Store.Place(r.Wish.Record.Name()), permission)
	}
	return func() (added []login.Found, err error) {
		hold.Close()
		if err := r.dropMisdirected(); err != nil {
			return nil, err
		}
		if permission != login.Never {
			if added, err = s.view.Collect(context.WithoutCancel(ctx), s.homes[0], s.placed, permission, since); err != nil {
				return added, err
			}
		}
		return added, r.clearHome(len(added) > 0)
	}, err
}

// signInGrace is how long an agent that does not exit by itself goes on after it has signed in.
const signInGrace = 2 * time.Second

// errSignedIn ends the command of `agentvm login`.
var errSignedIn = errors.New("signed in")

// untilSignedIn ends a session that is only for signing in, where the agent has no command that does just that.
func (r Run) untilSignedIn(ctx context.Context) (context.Context, context.CancelFunc) {
	s, since := r.Wish.signIn, time.Now()
	ctx, cancel := context.WithCancelCause(ctx)
	if r.Wish.SigningIn && s.agent.LoginArgs == nil {
		go func() {
			for ctx.Err() == nil {
				time.Sleep(signInGrace / 10)
				logins, _ := s.view.Logins() // the end of the run reports a store that cannot be read
				if slices.ContainsFunc(logins, func(f login.Found) bool { return f.Added.After(since) && time.Since(f.Added) > signInGrace }) {
					cancel(errSignedIn)
				}
			}
		}()
	}
	return ctx, func() { cancel(nil) }
}
