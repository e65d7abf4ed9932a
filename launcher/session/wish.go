package session

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/launcher/agent"
	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/launcher/home"
	"github.com/agentvm/agentvm/launcher/hostsecret"
	"github.com/agentvm/agentvm/launcher/inside"
	"github.com/agentvm/agentvm/launcher/keeper"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/compile"
	"github.com/agentvm/agentvm/policy/layers"
	"github.com/agentvm/agentvm/policy/plan"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

// Wish is the sandbox that a run asks for.
type Wish struct {
	Record project.Record
	Stack  *layers.Stack
	Plan   *plan.Plan
	Agent  agent.Agent
	// Rebuild has the image made afresh.
	Rebuild bool

	// SigningIn is set for a run that is only there to sign its agent in.
	SigningIn bool

	// Spec lacks the image's variables. Secrets names those of its own that are the host's.
	Spec    box.Spec
	Secrets []string

	// Sources say where the values come from that the keeper renews.
	Sources hostsecret.Config
	// annotations are the policy's, also where the runtime takes none.
	annotations policy.Annotations
	newCheckout bool
	signIn      signIn
	// command is as the user gave it.
	command []string
	// fetched holds the secrets' commands' output as variables, where no gateway would put it in.
	fetched []string
	// hold counts as a session, for a worktree that has no container.
	hold *os.File
	// checkoutHold keeps another run of the worktree from retiring its checkout.
	checkoutHold *os.File
}

// Timeout returns how long the run may take, or zero.
func (w *Wish) Timeout() time.Duration { return w.Plan.Settings.Policy().Timeout }

// whileReadying gives a sandbox's start the run's timeout too, and a minute at least.
func (w *Wish) whileReadying(ctx context.Context) (context.Context, context.CancelFunc) {
	if w.Timeout() == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, max(w.Timeout(), time.Minute), errTimeout)
}

// Complete works the container out. It changes nothing.
func (w *Wish) Complete(store project.Store) (err error) {

	w.Spec = box.Spec{Runtime: compile.Runtime, Dir: w.Record.Project, Devices: w.Plan.Devices, Privileged: w.Plan.Settings.IsOn(policy.KeyDocker)}
	inherited, err := w.holdsOfMainTree()
	if err != nil {
		return err
	}
	if w.Spec.Annotations, err = w.Plan.Annotations(inherited); err != nil {
		return err
	}
	w.Spec.Env = append([]string{"HOME=" + inside.Home}, w.Agent.Env...)
	for _, v := range w.Plan.Env {
		if v.FromHost {
			v.Value, w.Secrets = w.Stack.SecretValue(v.Name), append(w.Secrets, v.Name)
		}
		w.Spec.Env = append(w.Spec.Env, v.Name+"="+v.Value)
	}
	w.addSources()
	if err := w.addMounts(store); err != nil {
		return err
	}
	if err := w.takeOverAnnotations(); err != nil {
		return err
	}
	if w.Record.Environment.Isolates() {
		w.Spec.Secrets = w.Secrets
		w.Spec.Mounts = append(w.Spec.Mounts, box.Mount{Source: keeper.BrokerDir(store.Place(w.Record.Name())), Destination: broker.Destination})
		if err := w.findLogins(store); err != nil {
			return err
		}
	}
	switch w.annotations = w.Spec.Annotations; w.Record.Environment {
	case policy.InRunc:
		if w.Spec.Privileged {
			return errors.New("tools.docker under runc would give the run this machine's root; use a sandbox")
		}
		w.Spec.Runtime, w.Spec.Annotations = box.Runc, nil
	case policy.InSolitary:
		w.Spec.Devices = nil
		maps.DeleteFunc(w.Spec.Annotations, func(name, _ string) bool {
			return name == policy.KeySockets.AnnotationName() || name == policy.KeyDevices.AnnotationName() || name == policy.KeyIngress.AnnotationName()
		})
		w.Spec.Mounts = slices.DeleteFunc(w.Spec.Mounts, func(m box.Mount) bool {
			info, err := os.Stat(m.Source)
			return err == nil && info.Mode().Type() == fs.ModeSocket
		})
	default:
	}
	return nil
}

// takeOverAnnotations removes those that would be fixed for the VM's life, or mean more than was meant.
func (w *Wish) takeOverAnnotations() error {
	a, all, asked := w.Spec.Annotations, slices.Concat(w.Stack.Layers...), w.Plan.Settings.Policy().Resources
	// The node would take a bundled profile's number, unless an annotation says otherwise.
	isFree := func(key *policy.Key) bool {
		return !slices.ContainsFunc(all.Of(key), func(s policy.Setting) bool { return s.Source.Layer == policy.BundledLayer })
	}
	if isFree(policy.KeyCPUs) {
		w.Spec.Resources.CPUs = asked.CPUs
		delete(a, policy.KeyCPUs.AnnotationName())
	}
	if isFree(policy.KeyMemory) {
		w.Spec.Resources.Memory = asked.Memory
		delete(a, policy.KeyMemory.AnnotationName())
	}
	// That is each run's, where the VM is several runs'.
	delete(a, policy.KeyTimeout.AnnotationName())
	// A published port is for the host's loopback, and ingress would open it on every address.
	delete(a, policy.KeyIngress.AnnotationName())
	ingress, err := all.Of(policy.KeyIngress).Where(func(s policy.Setting) bool { return s.Source.Layer != policy.BundledLayer }).Annotations()
	if maps.Copy(a, ingress); a[policy.KeyExecute.AnnotationName()] != "" {
		a[policy.KeyExecute.AnnotationName()] += "," + inside.Program
	}
	return err
}

// addMounts shows a worktree's checkout at the project's own path, so that every pattern holds for it as it is.
func (w *Wish) addMounts(store project.Store) error {
	id := w.Record.Identity
	w.Spec.Mounts = []box.Mount{{Source: store.Home(id), Destination: inside.Home, Writable: true}}
	repository := layers.GitDirOf(id.Project)
	for _, m := range w.Plan.Mounts {
		switch {
		case m.Destination == inside.Home:
			return fmt.Errorf("%s is the sandbox's own home, and nothing can be mounted there", inside.Home)
		case m.Destination == broker.Destination:
			return fmt.Errorf("%s is agentvm's own, and nothing can be mounted there", broker.Destination)
		case id.Worktree == "":
		case m.Source == id.Project:
			m.Source = store.Checkout(id)
		case m.Source == repository:
			continue
		case m.Writable && (policy.Within(m.Source, id.Project) || policy.Within(id.Project, m.Source)):
			return fmt.Errorf("the mount of %s would let a worktree's run change the main tree", m.Source)
		}
		w.Spec.Mounts = append(w.Spec.Mounts, box.Mount{Source: m.Source, Destination: m.Destination, Writable: m.Writable})
	}
	if id.Worktree != "" {
		id.Worktree = ""
		if _, err := os.Stat(store.Home(id)); err == nil {
			w.Spec.Mounts = append(w.Spec.Mounts, box.Mount{Source: store.Home(id), Destination: inside.Seed})
		}
	}
	return nil
}

// asClient has the container of a runtime that maps no owners act as this user.
func (w *Wish) asClient() {
	w.Spec.User = specs.User{UID: uint32(os.Getuid()), GID: uint32(os.Getgid())}
}

// furnishings gives a stranger's code none of the user's files.
func (w *Wish) furnishings(ctx context.Context) (inside.Furnishings, []string, error) {
	var (
		files    = home.Files{Exposed: w.Stack.Checkout.Exposed}
		err      error
		settings = w.Plan.Settings
	)
	if err := w.furnishGit(ctx, &files); err != nil {
		return inside.Furnishings{}, nil, err
	}
	if w.Record.Tier == policy.Untrusted {
		err = w.patchSettings(&files)
		return inside.Furnishings{Files: files.List}, nil, err
	}
	if settings.IsOn(policy.KeyCopySettings) {
		err = files.CopySettings(w.Agent.Settings)
	}
	if err == nil && w.Agent.Name != "" {
		err = files.Snippets(filepath.Join(w.Stack.Dirs.Config, "agents", w.Agent.Name))
	}
	for _, s := range settings.Of(policy.KeyHome) {
		if problem := files.Copy(s.Name, s.Resolved); problem != nil {
			err = errors.Join(err, s.Source.Errorf("%s: %w", s.Path(), problem))
		}
	}
	err = errors.Join(err, w.patchSettings(&files)) // independent: all mistakes are reported at once
	return inside.Furnishings{Files: files.List, Seeded: w.Agent.State}, files.Notes, err
}

// startCommands returns what runs when the VM has started.
func (w *Wish) startCommands() (commands [][]string) {
	if w.Spec.Privileged {
		commands = append(commands, []string{inside.Program, inside.Docker})
	}
	if w.Plan.Settings.IsOn(policy.KeyMise) {
		commands = append(commands, []string{"mise", "install", "--yes"})
	}
	for _, hook := range w.Plan.Hooks {
		commands = append(commands, []string{"sh", "-ec", hook})
	}
	return commands
}

// env returns all of the container's variables.
func (w *Wish) env(ofImage []string) []string {
	if w.Plan.Settings.IsOn(policy.KeyMise) {
		ofImage = append(slices.Clip(ofImage), "MISE_TRUSTED_CONFIG_PATHS="+w.Record.Project,
			"PATH="+strings.Join([]string{inside.Home + "/.local/share/mise/shims", box.Getenv(ofImage, "PATH")}, ":"))
	}
	return box.Merged(ofImage, w.Spec.Env)
}
