package login

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/launcher/jsonfile"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/signin"
)

// Home is a sandbox's, as a directory of the host.
type Home struct{ Name, Dir string }

func (h Home) file(f format) jsonfile.File {
	file := jsonfile.File{Dir: h.Dir, Name: f.file}
	if f.cipher != nil {
		file.Cipher = f.cipher(box.Hostname, "root")
	}
	return file
}

// randomPart is that of a placeholder which lasted for one VM. No provider's keys are all in capitals.
var randomPart = regexp.MustCompile(`^[A-Z2-7]+$`)

// isReal tells a token from a placeholder.
func isReal(l Login) bool {
	return l.check() == nil && policy.PlaceholderTail(l.Access) == "" && !randomPart.MatchString(l.Access[len(policy.KeyPrefix(l.Access)):])
}

// realLogins returns those that the home's files hold. A file that cannot be read holds none that its agent could use.
func (h Home) realLogins() map[*signin.Flow]Login {
	logins, files := map[*signin.Flow]Login{}, map[string]*jsonfile.Object{}
	for _, f := range formats {
		o, ok := files[f.file]
		if !ok {
			o, _ = h.file(f).Read()
			files[f.file] = o
		}
		if o != nil && isReal(f.read(o)) {
			logins[f.flow] = f.read(o)
		}
	}
	return logins
}

// HasReal reports whether the home holds a real credential of an agent's.
func (h Home) HasReal(agent string) bool {
	inHome := h.realLogins()
	return slices.ContainsFunc(signin.Of(agent), func(flow *signin.Flow) bool { return inHome[flow].Access != "" })
}

// Drop removes the real credentials of some flows from the home, and returns the flows that had one.
func (h Home) Drop(flows []*signin.Flow) (dropped []*signin.Flow, err error) {
	if len(flows) == 0 {
		return nil, nil
	}
	inHome := h.realLogins()
	for _, flow := range flows {
		if _, ok := inHome[flow]; ok {
			if err := h.takeOut(flow); err != nil {
				return dropped, err
			}
			dropped = append(dropped, flow)
		}
	}
	return dropped, nil
}

// takeOut removes a login from the home, and the copies that Claude Code makes of the file.
func (h Home) takeOut(flow *signin.Flow) error {
	f := formatOf(flow)
	if err := h.file(f).Edit(f.remove); err != nil || flow != signin.ClaudeKey {
		return err
	}
	for _, pattern := range []string{".claude.json.*", ".claude/backups/.claude.json.*"} {
		copies, _ := filepath.Glob(filepath.Join(policy.QuotePattern(h.Dir), pattern)) // the pattern is valid
		for _, path := range copies {
			name, _ := filepath.Rel(h.Dir, path) // both are absolute
			// One that cannot be parsed is left for the agent to deal with.
			_ = jsonfile.File{Dir: h.Dir, Name: name}.Edit(f.remove)
		}
	}
	return nil
}

// Migrate moves the logins that a home holds to the store, where they are for that home alone, and returns their flows.
// It does so once: what a sandbox puts there later could be a stranger's.
func (s Store) Migrate(ctx context.Context, h Home) (moved []*signin.Flow, err error) {
	if s.isMigrated(h.Name) {
		return nil, nil
	}
	logins := h.realLogins()
	for _, flow := range signin.All {
		l, ok := logins[flow]
		if !ok {
			continue
		}
		if err := s.adopt(ctx, h.Name, flow, l); err != nil {
			return moved, err
		}
		if err := h.takeOut(flow); err != nil {
			return moved, err
		}
		moved = append(moved, flow)
	}
	if err := os.MkdirAll(s.dir(h.Name), 0o700); err != nil {
		return moved, err
	}
	return moved, atomicfile.Write(s.migratedMark(h.Name), nil, 0o600)
}

func (s Store) adopt(ctx context.Context, home string, flow *signin.Flow, l Login) error {
	unlock, err := s.lock(ctx, flow)
	if err != nil {
		return err
	}
	defer unlock()
	return s.entry(home, flow).save(l)
}

// Placed is what [Home.Place] has done.
type Placed struct {
	// Env holds the placeholders that the agent takes in variables.
	Env []string
	// Warnings are for the user.
	Warnings []string
	// foreign are the real tokens that were left in the home.
	foreign map[*signin.Flow]Login
}

// codexKeys are the variables whose placeholder Codex is given in its file, the first that is set. Its interactive mode reads none.
var codexKeys = []string{"CODEX_API_KEY", "OPENAI_API_KEY"}

// Place gives the home a placeholder for each of the agent's logins, and removes the placeholders of those that are gone.
// env holds the session's variables, with placeholders for secrets.
func (h Home) Place(agent string, logins []Found, env []string) (p Placed) {
	wanted := map[*signin.Flow]Login{}
	for _, found := range logins {
		hidden := found.placeholders(found.Flow)
		// The agent then asks for a refresh at once, and so tells the host its client.
		if found.Refresh != "" && found.client(found.Flow).ID == "" {
			hidden.Expires = time.UnixMilli(1)
		}
		wanted[found.Flow] = hidden
	}
	for _, name := range codexKeys {
		if key := box.Getenv(env, name); agent == signin.CodexKey.Agent && len(wanted) == 0 && key != "" {
			wanted[signin.CodexKey] = Login{Tokens: signin.Tokens{Access: key}}
		}
	}
	edits, files := map[string][]format{}, map[string]jsonfile.File{}
	for _, flow := range signin.Of(agent) {
		f := formatOf(flow)
		if l, ok := wanted[flow]; ok && f.variable != "" && box.Getenv(env, f.variable) == "" {
			p.Env = append(p.Env, f.variable+"="+l.Access)
		}
		edits[f.file], files[f.file] = append(edits[f.file], f), h.file(f)
	}
	for _, name := range slices.Sorted(maps.Keys(edits)) {
		if err := files[name].Edit(func(o *jsonfile.Object) { placeIn(o, edits[name], wanted) }); err != nil {
			p.Warnings = append(p.Warnings, fmt.Sprintf("%s may not find its login: %v", agent, err))
		}
	}
	p.foreign = h.realLogins()
	for _, flow := range signin.Of(agent) {
		if _, ok := p.foreign[flow]; ok {
			p.Warnings = append(p.Warnings, fmt.Sprintf("~/%s in the sandbox holds a credential (%s) that the host does not know, and that its provider will not get; "+
				"enter it with `agentvm login %s`", formatOf(flow).file, flow.Account, agent))
		}
	}
	return p
}

// placeIn removes before it writes, since the flows of one slot can share their place in a file.
func placeIn(o *jsonfile.Object, inFile []format, wanted map[*signin.Flow]Login) {
	for _, f := range inFile {
		_, stays := wanted[f.flow]
		replaced := slices.ContainsFunc(inFile, func(other format) bool { return other.slot == f.slot && wanted[other.flow].Access != "" })
		if has := f.read(o); has.Access != "" && (!stays || f.write == nil) && (replaced || !isReal(has)) {
			f.remove(o)
		}
	}
	for _, f := range inFile {
		if l, ok := wanted[f.flow]; ok && f.write != nil {
			f.write(o, l)
		}
	}
}

// Collect follows a session that had a permission to sign in. It moves the keys that were typed into the agent to the
// store, and keeps the details that the agent has noted of a new login. It returns the logins that are new.
func (v View) Collect(ctx context.Context, h Home, placed Placed, permission Permission, since time.Time) (added []Found, err error) {
	before, err := v.Logins()
	if err != nil {
		return nil, err
	}
	// A model has been at work since a sign-in, and may have written anything.
	mayAdd, typed := permission == Asked || len(before) == 0, h.realLogins()
	for _, flow := range signin.Of(v.Agent) {
		if l, ok := typed[flow]; ok && mayAdd && l.Access != placed.foreign[flow].Access {
			if err := v.add(ctx, flow, l, permission.isForAll()); err != nil {
				return nil, err
			}
			if err := h.takeOut(flow); err != nil {
				return nil, err
			}
		}
	}
	logins, loadErr := v.Logins()
	for _, found := range logins {
		if _, onHost := found.OnHost(); !onHost && found.Added.After(since) {
			added, err = append(added, found), errors.Join(err, v.keepDetails(ctx, h, found))
		}
	}
	return added, errors.Join(err, loadErr)
}

// keepDetails is for Claude Code, which asks for the kind of subscription only when it signs in. The others' tokens say that.
func (v View) keepDetails(ctx context.Context, h Home, found Found) error {
	if found.Flow != signin.Claude {
		return nil
	}
	f := formatOf(found.Flow)
	o, err := h.file(f).Read()
	if err != nil || len(f.read(o).Details) == 0 {
		return err
	}
	unlock, err := v.Store.lock(ctx, found.Flow)
	if err != nil {
		return err
	}
	defer unlock()
	l, err := found.place.load()
	if err != nil || !l.Added.Equal(found.Added) {
		return err
	}
	l.Details = f.read(o).Details
	return found.place.save(l)
}
