// Package layers finds all that makes up a user's policy in the working directory,
// and works out what in it needs approval. Lowest first, the layers are:
//
//	the floor and the profile
//	the user's config, then the user's config for this repository
//	the project's files, from the top of the tree down
//	the AGENTVM_* variables, the file of --policy, and the flags
package layers

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/approval"
	"github.com/agentvm/agentvm/policy/mirrors"
	"github.com/agentvm/agentvm/policy/providers"
)

// Request is what the command line and the node add to the files.
type Request struct {
	Node policy.Node
	// Defaults are the node's numbers, for a policy that sets none.
	Defaults policy.Settings
	// Run is set for `agentvm run`. It holds its defaults, and has the project mounted.
	Run  policy.Settings
	Tier policy.Tier
	// Program is what will run, if that is known.
	Program string
	// Args are its arguments, which can choose its provider.
	Args []string
	// SigningIn is set for a run that only signs in to the program's default provider, whichever its settings name.
	SigningIn bool
	// Environment is where it will run, if that is known.
	Environment policy.Environment
	// AWSRegion returns the region of one of the user's AWS profiles. It may be nil.
	AWSRegion  func(profile string) string
	PolicyFile string
	Flags      policy.Settings
	// Review counts every number as a grant, since under other flags it could be one.
	Review bool
	// MoveTop asks to accept the top that git's files now give, in place of the recorded one.
	MoveTop bool
	// Check fails for any broken profile, and takes PolicyFile for one.
	Check bool
}

// Stack is a policy's layers.
type Stack struct {
	Request
	Dirs     Dirs
	Checkout Checkout
	// Profile is the setting that chose the profile, and Base the nearest bundled one below it.
	Profile policy.Setting
	Base    string
	// BaseChanged is set if the provider has replaced some of Base, which a node's own copy would bring back.
	BaseChanged bool
	// Claimed is set if a profile claims the program.
	Claimed bool
	// Layers are expanded, and hold the project's files whether approved or not.
	Layers []policy.Settings
	Notes  []policy.Note
	// Changes must be approved before the layers may be used.
	Changes []approval.Change
	// Provider goes over all layers. ProviderProblem is why there can be no plan, if its settings cannot be honoured.
	Provider        providers.Setup
	ProviderProblem error

	profiles policy.Profiles
	pin      Pin
	// narrow is set under an agent's profile. narrowedFrom then maps each setting to the one that was reviewed.
	narrow       bool
	narrowedFrom map[policy.Setting]policy.Setting
	// ownGroups are the bundled groups and the user's, without a project's.
	ownGroups policy.Groups
	// asksTop is set if Changes include one of the project's top.
	asksTop bool
	// subjects are the paths that can have project files, and projectFiles those that were read.
	subjects, projectFiles []string
	reviewed               map[string]approval.Subject
	supplied               map[string]bool
	// HooksPath returns core.hooksPath of the user's and the system's git config.
	HooksPath func() string
}

// Load reads every layer, and writes nothing.
func Load(ctx context.Context, r Request) (s *Stack, err error) {
	s = &Stack{Request: r, reviewed: map[string]approval.Subject{}, supplied: map[string]bool{}}
	if s.Dirs, err = UserDirs(); err != nil {
		return nil, err
	}
	if s.Checkout, err = FindCheckout(ctx, s.Dirs); err != nil {
		return nil, err
	}
	s.HooksPath = func() string {
		path, _ := s.Checkout.Tools().Output(ctx, nil, "git", "config", "--includes", "--type=path", "core.hooksPath") // mostly there is none
		return strings.TrimSuffix(string(path), "\n")
	}
	s.profiles = s.Dirs.Profiles(r.Node)
	user, userErr := readUserDir(policy.UserLayer, s.Dirs.Config)
	repository, repositoryErr := s.readRepository()
	project, projectErr := s.readProject()
	variables, variablesErr := s.readVariables()
	named, namedErr := s.readNamed(r.PolicyFile)
	if err := errors.Join(userErr, repositoryErr, projectErr, variablesErr, namedErr); err != nil {
		return nil, err
	}
	flags := layer{settings: r.Flags, dir: s.Checkout.Spelt, literal: true}
	if r.Check && len(named) > 0 {
		named[0] = named[0].asProfile()
	}
	all, err := s.withProfile(slices.Concat(user, repository, project, []layer{variables}, named, []layer{flags}))
	if err != nil {
		return nil, err
	}
	if err := s.expand(ctx, all); err != nil {
		return nil, err
	}
	if s.narrow {
		s.narrowGroups()
	}
	s.applyProvider()
	if s.Tier != policy.Untrusted {
		s.Changes, err = s.Dirs.Approvals().Changes(s.allSubjects())
	}
	s.reviewTop()
	return s, err
}

func (s *Stack) note(notes ...policy.Note) { s.Notes = append(s.Notes, notes...) }

func (s *Stack) context(l layer) policy.Context {
	return policy.Context{Dir: l.dir, Getenv: s.Checkout.getenv, Literal: l.literal}
}

// Supplied reports whether a secret has a value: on the host, in a layer, in a mounted file or in the user's store.
func (s *Stack) Supplied(name string) bool {
	return s.supplied[name] || os.Getenv(name) != "" || s.Dirs.Secrets().Has(name)
}

// expand fills in Layers. The user's groups count everywhere, and a project's only
// in its own files.
func (s *Stack) expand(ctx context.Context, layers []layer) (problems error) {
	groups, finders := policy.NewGroups(s.Supplied), map[string]func() ([]string, error){}
	for _, name := range policy.PackageGroups {
		finders[name] = sync.OnceValues(func() ([]string, error) { return mirrors.Rules(ctx, s.Checkout.Tools(), name) })
	}
	groups.Package = func(name string) ([]string, error) { return finders[name]() }
	groups.Origin = s.originRules
	for i, l := range layers {
		expanded, err := l.settings.Expand(s.context(l))
		layers[i].settings, problems = expanded, errors.Join(problems, err)
		for _, variable := range expanded.Of(policy.KeyEnv) {
			s.supplied[variable.Name] = variable.Value != ""
		}
		for _, file := range expanded.Of(policy.KeySecretFile) {
			s.supplied[file.Name] = true
		}
		if l.isOwn() {
			groups = groups.With(expanded)
		}
	}
	problems = errors.Join(problems, checkCommands(layers))
	s.resolveProvider(layers)
	s.ownGroups = groups
	projectGroups, lower := groups, below{}
	lower.add(s.Defaults)
	for _, l := range layers {
		visible := groups
		if l.subject != "" {
			projectGroups = projectGroups.With(l.settings)
			visible = projectGroups
		} else if l.narrowOnly {
			visible = groups.With(l.settings)
		}
		settings, err := visible.Expand(l.settings)
		problems = errors.Join(problems, err, s.resolvePaths(settings)) // independent: all mistakes are reported at once
		if l.subject != "" {
			s.review(l.subject, slices.Concat(settings, l.settings.Of(policy.KeyGroup)), lower)
		}
		lower.add(settings)
		s.Layers = append(s.Layers, settings.Where(func(s policy.Setting) bool { return s.Key != policy.KeyProfile }))
	}
	return problems
}
