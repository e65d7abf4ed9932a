package plan

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
)

func hasMode(path string, mode fs.FileMode) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&mode != 0
}

func (p *Plan) noteLacking(s policy.Setting) {
	if s.Source.Layer != policy.BundledLayer {
		p.note(s.Source.Notef("%s is left out, because this host lacks it", s))
	}
}

// addDevices lists the host's nodes, and returns a grant for each that a link led to.
func (p *Plan) addDevices() (derived policy.Settings) {
	for _, s := range p.Settings.Of(policy.KeyDevices) {
		if p.remote {
			if s.Value == policy.QuotePattern(s.Value) {
				p.Devices = append(p.Devices, s.Value)
			} else {
				p.note(s.Source.Notef("%s is granted, and not mounted: a node's devices cannot be listed from here", s))
			}
			continue
		}
		matches, _ := filepath.Glob(s.Value) // it has been checked
		matches = slices.DeleteFunc(matches, func(path string) bool { return !hasMode(path, fs.ModeDevice) })
		if len(matches) == 0 {
			p.noteLacking(s)
		}
		for _, path := range matches {
			node := layers.Resolve(path)
			if p.Devices = append(p.Devices, node); node != path {
				s.Value = policy.QuotePattern(node)
				derived = append(derived, s)
			}
		}
	}
	slices.Sort(p.Devices)
	p.Devices = slices.Compact(p.Devices)
	return derived
}

// socket is where a host has one, where the container gets it, and what says so there.
type socket struct {
	source, destination string
	variable            Variable
}

var localDisplay = regexp.MustCompile(`^(?:unix)?:([0-9]+)`)

func findSocket(s policy.Setting) socket {
	inRuntimeDir := func(name string) string {
		if name == "" || filepath.IsAbs(name) {
			return name
		}
		return filepath.Join(cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), os.DevNull), name)
	}
	named := func(source, variable, prefix string) socket {
		return socket{source, policy.SocketPath(s.Value), Variable{Name: variable, Value: prefix + policy.SocketPath(s.Value)}}
	}
	switch s.Value {
	case "x11":
		display := append(localDisplay.FindStringSubmatch(os.Getenv("DISPLAY")), "", "")[1]
		return socket{"/tmp/.X11-unix/X" + display, policy.SocketPath(s.Value), Variable{Name: "DISPLAY", Value: ":0"}}
	case "wayland":
		return named(inRuntimeDir(os.Getenv("WAYLAND_DISPLAY")), "WAYLAND_DISPLAY", "")
	case "pulse":
		return named(inRuntimeDir(cmp.Or(strings.TrimPrefix(os.Getenv("PULSE_SERVER"), "unix:"), "pulse/native")), "PULSE_SERVER", "unix:")
	case "pipewire":
		return named(inRuntimeDir(cmp.Or(os.Getenv("PIPEWIRE_REMOTE"), "pipewire-0")), "PIPEWIRE_REMOTE", "")
	case "ssh-agent":
		return named(os.Getenv("SSH_AUTH_SOCK"), "SSH_AUTH_SOCK", "")
	}
	return socket{source: s.Resolved, destination: s.Value}
}

// addSockets mounts those that the host has. A cluster's node has no session of the user's.
func (p *Plan) addSockets() error {
	for _, s := range p.Settings.Of(policy.KeySockets) {
		if err := p.checkLinks(s, nil); err != nil {
			return s.Source.Errorf("%s: %w", s, err)
		}
		found := findSocket(s)
		if p.remote && found.variable.Name != "" || !p.remote && !hasMode(found.source, fs.ModeSocket) {
			p.noteLacking(s)
			continue
		}
		p.Mounts = append(p.Mounts, Mount{Source: layers.Resolve(found.source), Destination: found.destination, Writable: true, setting: s})
		if found.variable.Name != "" {
			p.Env = append(p.Env, found.variable)
		}
	}
	return nil
}
