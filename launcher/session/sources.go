package session

import (
	"fmt"
	"os"
	"syscall"

	"github.com/agentvm/agentvm/launcher/box"
)

// mountSource is the file or directory that a mount's path led to when the sandbox started. The sandbox keeps
// that one, whatever the host puts at the path later. It also keeps it open, so no other gets its numbers.
type mountSource struct {
	Path          string
	Device, Inode uint64
	// IsNeeded is set if a run must not work on an old one: it is a directory, or the sandbox can write it.
	IsNeeded bool
}

func sourceOf(m box.Mount) (source mountSource, ok bool) {
	info, err := os.Stat(m.Source)
	if err != nil || !info.IsDir() && !info.Mode().IsRegular() {
		return source, false
	}
	st := info.Sys().(*syscall.Stat_t)
	return mountSource{m.Source, st.Dev, st.Ino, info.IsDir() || m.Writable}, true
}

func sourcesOf(mounts []box.Mount) (sources []mountSource) {
	for _, m := range mounts {
		if source, ok := sourceOf(m); ok {
			sources = append(sources, source)
		}
	}
	return sources
}

// replacedSources returns those whose paths lead elsewhere now.
func (s state) replacedSources() (replaced []mountSource) {
	for _, old := range s.MountSources {
		if now, _ := sourceOf(box.Mount{Source: old.Path}); now.Device != old.Device || now.Inode != old.Inode {
			replaced = append(replaced, old)
		}
	}
	return replaced
}

// checkSources fails if a run would work on files that the host no longer has at their path.
func (s state) checkSources() error {
	for _, old := range s.replacedSources() {
		if old.IsNeeded {
			return fmt.Errorf("%s has been replaced since the sandbox started, and other sessions are using the old one; end them with `agentvm stop`", old.Path)
		}
	}
	return nil
}
