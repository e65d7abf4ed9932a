package session

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/launcher/gitconfig"
	"github.com/agentvm/agentvm/launcher/home"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// furnishGit sets the sandbox's git up to treat the project's files as the user's does.
func (w *Wish) furnishGit(ctx context.Context, files *home.Files) error {
	config, err := gitconfig.Read(ctx, w.Stack.Checkout.Tools(), w.Record.Project)
	if err != nil {
		logrus.WithError(err).Info("read git's settings") // the user may have no git
	}
	files.Git(home.GitSetup{
		Config: config, Identity: w.Plan.Settings.IsOn(policy.KeyCopySettings), Unfiltered: w.Record.Worktree != "",
		Rewrites: w.Stack.OriginRewrites(w.Plan.Network()),
	})
	if w.Record.Tier == policy.Untrusted {
		return nil
	}
	return files.GitPatterns(config, w.Record.Project)
}

// holdsOfMainTree has a worktree's checkout hold the files that the main tree's own set-up protects, such as its hooks.
func (w *Wish) holdsOfMainTree() (policy.Annotations, error) {
	if w.Record.Worktree == "" || !w.Record.Environment.Isolates() {
		return nil, nil
	}
	var holds policy.Settings
	for _, path := range writeback.ProtectedBySetup(w.Record.Project, w.Plan.Settings.Policy().Filesystem.Protections()) {
		for _, m := range w.Plan.Mounts {
			if m.Source == w.Record.Project {
				// An annotation's list has no way to quote a comma.
				pattern := strings.ReplaceAll(policy.QuotePattern(m.Destination+strings.TrimPrefix(path, m.Source)), ",", "?")
				holds = append(holds, policy.Setting{Key: policy.KeyHold, Value: pattern})
			}
		}
	}
	return holds.Annotations()
}

// usesLFS reports whether the project's repository has objects of Git LFS.
func (w *Wish) usesLFS() bool {
	gitDir := layers.GitDirOf(w.Record.Project)
	if gitDir == "" {
		return false
	}
	objects, _ := os.ReadDir(filepath.Join(gitDir, "lfs/objects")) // most have none
	return len(objects) > 0
}
