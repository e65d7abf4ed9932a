// Package setup registers an installed agentvm with the machine's containerd, and undoes that.
package setup

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/agentvm/agentvm/deploy"
	"github.com/agentvm/agentvm/deploy/containerdconfig"
)

// ShimName is the program that containerd looks for.
const ShimName = "containerd-shim-agentvm-v2"

// linkDir takes the link to a shim that is not on servicePath.
const linkDir = "/usr/local/bin"

// servicePath is the PATH that systemd gives containerd.
var servicePath = []string{"/usr/local/sbin", linkDir, "/usr/sbin", "/usr/bin"}

// Change is one step, not yet taken.
type Change struct {
	Action string `json:"action"`
	Path   string `json:"path"`
	apply  func() error
}

// Plan is what a machine lacks. It is empty for one that is as it should be.
type Plan struct {
	Changes []Change `json:"changes"`
	// Restart says that containerd has to read its config again.
	Restart bool `json:"restartContainerd"`
	// Note says what was left out, and why.
	Note string `json:"note,omitempty"`
}

// Prepare plans to register shim in the config at the given path, or to undo that.
func Prepare(shim, config string, undo bool) (Plan, error) {
	planLink, handlers := addLink, deploy.Handlers(shim)
	if undo {
		planLink, handlers = removeLink, nil
	}
	link, linkErr := planLink(shim)
	plan, editErr := editConfig(config, handlers)
	plan.Changes = append(append([]Change{}, link...), plan.Changes...)
	return plan, errors.Join(linkErr, editErr)
}

// Apply makes the changes.
func (p Plan) Apply() error {
	for _, change := range p.Changes {
		if err := change.apply(); err != nil {
			return fmt.Errorf("%s %s: %w", change.Action, change.Path, err)
		}
	}
	return nil
}

func addLink(shim string) ([]Change, error) {
	ours, err := os.Stat(shim)
	if err != nil {
		return nil, fmt.Errorf("the shim is not beside agentvm; install both: %w", err)
	}
	for _, dir := range servicePath {
		path := filepath.Join(dir, ShimName)
		if found, err := os.Stat(path); err == nil && os.SameFile(found, ours) {
			return nil, nil
		} else if err == nil {
			return nil, fmt.Errorf("containerd would find %s and not %s; remove that installation, or run its own agentvm", path, shim)
		}
	}
	link := filepath.Join(linkDir, ShimName)
	return []Change{{"link the shim as", link, func() error {
		_ = os.Remove(link) // it can only be a link that leads nowhere
		if err := os.MkdirAll(linkDir, 0o755); err != nil {
			return err
		}
		return os.Symlink(shim, link)
	}}}, nil
}

func removeLink(shim string) ([]Change, error) {
	link := filepath.Join(linkDir, ShimName)
	if target, _ := os.Readlink(link); target != shim {
		return nil, nil
	}
	return []Change{{"remove the link", link, func() error { return os.Remove(link) }}}, nil
}

func editConfig(path string, handlers []byte) (Plan, error) {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Plan{}, err
	}
	if handlers != nil && containerdconfig.DisablesCRI(old) {
		return Plan{Note: path + " disables CRI, so it gets no runtime handlers; only Kubernetes needs them"}, nil
	}
	changed, err := containerdconfig.WithHandlers(old, handlers)
	if err != nil {
		return Plan{}, fmt.Errorf("%s: %w", path, err)
	}
	if bytes.Equal(changed, old) {
		return Plan{}, nil
	}
	action := "add the runtime handlers to"
	if handlers == nil {
		action = "remove the runtime handlers from"
	}
	change := Change{action, path, func() error { return containerdconfig.Replace(path, changed) }}
	return Plan{Changes: []Change{change}, Restart: true}, nil
}
