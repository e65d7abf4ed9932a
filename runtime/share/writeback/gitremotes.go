package writeback

import (
	"io"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// Git takes a name that no remote has for a path. With a bundle or a link called origin,
// `git pull` would bring the guest's commits, or those of another repository of the user's.

// isUsualRemote reports whether a name is one that users and git itself try without a look at the config.
func isUsualRemote(name string) bool { return name == "origin" || name == "upstream" }

// classifyAsRemote takes a file's name in lower case.
func classifyAsRemote(name string, kind Kind) Class {
	switch {
	case !isUsualRemote(strings.TrimSuffix(strings.TrimSuffix(name, ".git"), ".bundle")):
		return Class{}
	case kind == Link:
		return Class{By: policy.GitProtection, Removal: Pass}
	}
	return Class{By: policy.GitProtection, Removal: Pass, Harmless: func(_, after *io.SectionReader) bool {
		start := make([]byte, 16)
		_, _ = after.ReadAt(start, 0) // a short file is neither
		return !strings.Contains(string(start), "git bundle") && !strings.HasPrefix(string(start), "gitdir:")
	}}
}
