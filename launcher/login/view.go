package login

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agentvm/agentvm/policy/signin"
)

// View is the logins that one sandbox may use. The zero value has none.
type View struct {
	Store Store
	Agent string
	// Homes name those whose own logins count: the sandbox's, and for a worktree its project's.
	Homes []string
	// Shared is set if the user's logins for all projects count.
	Shared bool
	// KeepsSignIns is set for a sandbox that is never trusted to sign in for other projects.
	KeepsSignIns bool
	// HostFiles holds, by secret, the path of the agent's own file on the host.
	HostFiles map[string]string
}

// HostFiles returns where an agent keeps its logins on the host, given the user's variables.
func HostFiles(agent string, getenv func(string) string) map[string]string {
	files := map[string]string{}
	for _, flow := range signin.Of(agent) {
		f := formatOf(flow)
		if moved := getenv(f.movedBy.variable); filepath.IsAbs(moved) {
			files[flow.Secret] = filepath.Join(moved, strings.TrimPrefix(f.file, f.movedBy.replaces))
		} else if home := getenv("HOME"); filepath.IsAbs(home) {
			files[flow.Secret] = filepath.Join(home, f.file)
		}
	}
	return files
}

// place is where a login can be.
type place interface {
	// load returns no access token if there is no login.
	load() (Login, error)
	save(Login) error
}

// Found is a login, and where it is.
type Found struct {
	Login
	Flow  *signin.Flow
	place place
}

// OnHost returns the agent's own file, if that is where the login is.
func (f Found) OnHost() (path string, ok bool) {
	file, ok := f.place.(hostFile)
	return file.path, ok
}

// inSlot returns the nearest valid login of any flow in a slot. Its Flow is nil if there is none.
func (v View) inSlot(slot string) (Found, error) {
	var candidates []Found
	add := func(at func(format) place) {
		for _, f := range formats {
			if f.slot == slot && f.flow.Agent == v.Agent {
				candidates = append(candidates, Found{Flow: f.flow, place: at(f)})
			}
		}
	}
	for _, home := range v.Homes {
		add(func(f format) place { return v.Store.entry(home, f.flow) })
	}
	if v.Shared {
		add(func(f format) place { return v.Store.entry(shared, f.flow) })
	}
	if len(v.HostFiles) > 0 {
		add(func(f format) place { return hostFile{format: f, path: v.HostFiles[f.flow.Secret]} })
	}
	for _, c := range candidates {
		var err error
		if c.Login, err = c.place.load(); err != nil {
			return Found{}, err
		} else if c.check() == nil && !v.Store.isInvalid(c.Login) {
			return c, nil
		}
	}
	return Found{}, nil
}

// Logins returns those that the agent is to use.
func (v View) Logins() (logins []Found, err error) {
	var slots []string
	for _, flow := range signin.Of(v.Agent) {
		slot := formatOf(flow).slot
		if slices.Contains(slots, slot) {
			continue
		}
		slots = append(slots, slot)
		if found, err := v.inSlot(slot); err != nil {
			return nil, err
		} else if found.Flow != nil {
			logins = append(logins, found)
		}
	}
	return logins, nil
}

// projectHome returns the name of the project's home, which outlasts a worktree's.
func (v View) projectHome() string { return v.Homes[len(v.Homes)-1] }

// add stores a new login in the place of those that the sandbox would use instead. With forAll it is for every project.
func (v View) add(ctx context.Context, flow *signin.Flow, l Login, forAll bool) error {
	if err := l.check(); err != nil {
		return err
	}
	target, replaced := v.projectHome(), v.Homes
	if forAll && v.Shared && !v.KeepsSignIns {
		target, replaced = shared, append(slices.Clip(v.Homes), shared)
	}
	unlock, err := v.Store.lock(ctx, flow)
	if err != nil {
		return err
	}
	l.Added, l.Renewed = time.Now().UTC(), time.Now().UTC()
	err = v.Store.entry(target, flow).save(l)
	if unlock(); err != nil {
		return err
	}
	for _, f := range formats {
		others := slices.DeleteFunc(slices.Clone(replaced), func(home string) bool { return home == target && f.flow == flow })
		if f.slot == formatOf(flow).slot && err == nil {
			_, err = v.Store.remove(ctx, f.flow, others...)
		}
	}
	return err
}
