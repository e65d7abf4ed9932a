package launcher

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// minIDPrefix keeps a short name from being taken for the start of another's id.
const minIDPrefix = 6

// ErrNoneRunning is the error of a choice without a name that finds no sandbox.
var ErrNoneRunning = errors.New("no sandbox is running")

// Named returns the sandbox that has a name, or an id that starts so.
func Named(all []Sandbox, name string) (Sandbox, error) {
	matches := where(all, func(s Sandbox) bool {
		return name == s.Name || name == path.Base(s.Name) || len(name) >= minIDPrefix && strings.HasPrefix(s.ID, name)
	})
	if len(matches) == 0 && len(all) > 0 {
		return Sandbox{}, fmt.Errorf("no running sandbox is called %q; there are %s", name, list(all))
	}
	return only(matches)
}

// Location is where a command was run.
type Location struct {
	// Top is the project's top directory. It is empty outside every project, as in the home directory.
	Top string
	// Owns reports whether a directory is part of the project, and of none that is nested in it.
	Owns func(dir string) bool
	// HasRun is set if `agentvm run` has been used in the project.
	HasRun bool
}

// Choose returns the project's own sandbox. Failing that, it returns the only running container or
// pod, unless that may belong to another project.
func Choose(all []Sandbox, here Location) (Sandbox, error) {
	matches := where(all, here.owns)
	switch {
	case len(matches) > 0 || len(all) == 0:
		return only(matches)
	case len(all) == 1 && !all[0].fromRun && (here.Top == "" || !here.HasRun && len(all[0].projectDirs()) == 0):
		return all[0], nil
	}
	return Sandbox{}, fmt.Errorf("%w for this project; to use another, give its name or id: %s", ErrNoneRunning, list(all))
}

func (here Location) owns(s Sandbox) bool {
	if here.Top == "" {
		return false
	}
	if s.fromRun {
		return slices.ContainsFunc(s.hostDirs, func(d hostDir) bool { return d.workDir == here.Top })
	}
	dirs := s.projectDirs()
	return slices.ContainsFunc(dirs, here.Owns) && !slices.ContainsFunc(dirs, func(dir string) bool { return dir != here.Top && policy.Within(dir, here.Top) })
}

func where[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !keep(item) })
}

func only(matches []Sandbox) (Sandbox, error) {
	switch len(matches) {
	case 0:
		return Sandbox{}, ErrNoneRunning
	case 1:
		return matches[0], nil
	}
	return Sandbox{}, fmt.Errorf("say which sandbox, with --sandbox NAME or ID: %s", list(matches))
}

const maxListed = 20

func list(all []Sandbox) string {
	var names []string
	for i, s := range all {
		if i == maxListed {
			return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(all)-i)
		}
		names = append(names, fmt.Sprintf("%s (%.12s)", s.Name, s.ID))
	}
	return strings.Join(names, ", ")
}
