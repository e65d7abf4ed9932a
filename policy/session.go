package policy

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Environment is where `agentvm run` runs a command.
type Environment string

// The environments. Only the first two isolate.
const (
	// InSolitary is a sandbox that reaches only the model's provider.
	InSolitary Environment = "solitary"
	InSandbox  Environment = "sandbox"
	InRunc     Environment = "runc"
	InWorktree Environment = "worktree"
	OnHost     Environment = "host"
)

// EnvironmentNames are those of all environments, the strictest first.
var EnvironmentNames = []string{"solitary", "sandbox", "runc", "worktree", "host"}

// ParseEnvironment parses an environment's name.
func ParseEnvironment(s string) (Environment, error) {
	name, err := oneOf(EnvironmentNames...)(s)
	return Environment(name), err
}

// Isolates reports whether the environment is a VM.
func (e Environment) Isolates() bool { return e == InSolitary || e == InSandbox }

// HasContainer reports whether the environment is one of containerd's.
func (e Environment) HasContainer() bool { return e.Isolates() || e == InRunc }

// Stricter returns the one of two that allows less.
func (e Environment) Stricter(other Environment) Environment {
	if slices.Index(EnvironmentNames, string(other)) < slices.Index(EnvironmentNames, string(e)) {
		return other
	}
	return e
}

// The ways in which a user can be told of a run.
const (
	NoticeBell    = "bell"
	NoticeDesktop = "desktop"
)

func oneOf(words ...string) func(string) (string, error) {
	return func(s string) (string, error) {
		if word := strings.ToLower(s); slices.Contains(words, word) {
			return word, nil
		}
		return "", fmt.Errorf("%.40q is not one of %s", s, strings.Join(words, ", "))
	}
}

func parseInHome(s string) (string, error) {
	name := path.Clean(strings.TrimPrefix(s, "~/"))
	if !filepath.IsLocal(name) || name == "." {
		return "", fmt.Errorf("%.100q is not a path below the sandbox's home, such as .vimrc", s)
	}
	return name, checkPathSize(name)
}

var (
	environmentType = &Type{parse: oneOf(EnvironmentNames...)}
	noticeType      = &Type{parse: oneOf(NoticeBell, NoticeDesktop), word: true}
	inHomeType      = &Type{parse: parseInHome}
)

// RunKeys mean something only to `agentvm run`.
var RunKeys = []*Key{
	KeyEnvironment, KeyDockerfile, KeyDocker, KeyMise, KeyHome, KeyIdleTimeout, KeyNotify, KeyCopySettings, KeySkipPermissions, KeyClipboard,
}

// The keys of [RunKeys].
var (
	KeyEnvironment = &Key{
		Path: "environment", Flag: "environment", Type: environmentType, Effect: Restricts,
		Help: "where a run happens: sandbox or solitary, or without isolation runc, worktree or host", Says: "run in the environment VALUE",
	}
	KeyDockerfile = &Key{
		Path: "dockerfile", Flag: "dockerfile", Type: pathType, Effect: Grants,
		Help: "the project's Dockerfile, to build the image from", Says: "run an image built from VALUE",
	}
	KeyDocker = &Key{
		Path: "tools.docker", Flag: "docker", Type: switchType, Effect: Grants,
		Help: "whether the sandbox has a Docker of its own", Says: "have a Docker of its own",
	}
	KeyMise = &Key{
		Path: "tools.mise", Flag: "mise", Type: switchType, Effect: Grants,
		Help: "whether mise installs the project's tools", Says: "have mise install the project's tools",
	}
	KeyHome = &Key{
		Path: "home.*", Name: inHomeType, Flag: "home", Type: pathType, Effect: Grants,
		Help: "the host's file or directory to copy to a path in the sandbox's home", Says: "get a copy of VALUE, at ~/NAME",
	}
	KeyIdleTimeout = &Key{
		Path: "session.idle_timeout", Flag: "idle-timeout", Type: durationType, Effect: Limits,
		Help: "how long the VM runs on after its last session", Says: "run on for at most VALUE after its last session",
	}
	KeyNotify = &Key{
		Path: "session.notify", Flag: "notify", Type: noticeType, List: true, Effect: Grants,
		Help: "how to be told that a run has ended, waits or was blocked: bell or desktop", Says: "give you VALUE notices",
	}
	KeyCopySettings = &Key{
		Path: "session.copy_settings", Flag: "copy-settings", Type: switchType, Effect: Grants,
		Help: "whether your agent's settings and your git identity are copied in", Says: "get a copy of your agent's settings and your git identity",
	}
	KeyClipboard = &Key{
		Path: "session.clipboard", Flag: "clipboard", Type: switchType, Effect: Grants,
		Help: "whether the sandbox may set your clipboard through the terminal", Says: "set your clipboard",
	}
	KeySkipPermissions = &Key{
		Path: "session.skip_permissions", Flag: "skip-permissions", Type: switchType, Effect: Grants,
		Help: "whether the agent's own permission prompts are off", Says: "run its agent without permission prompts",
	}
)

// IsOn reports whether a switch is set, in merged settings.
func (ss Settings) IsOn(key *Key) bool { return ss.Has(key, on) }
