package worktree

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/launcher/gitconfig"
)

// describeUncommitted returns a note if the main tree has changes that a new checkout lacks.
func (w Worktree) describeUncommitted(ctx context.Context, repositories []repository) []string {
	var paths []string
	for _, r := range repositories {
		changed, err := w.inProject(r.Path).uncommitted(ctx)
		if err != nil {
			logrus.WithError(err).Info("look for uncommitted changes") // a bare repository has none
		}
		for _, path := range changed {
			paths = append(paths, filepath.Join(r.Path, path))
		}
	}
	if len(paths) == 0 {
		return nil
	}
	what := fmt.Sprintf("%.200q", paths[0])
	if len(paths) > 1 {
		what += fmt.Sprintf(" and %d more", len(paths)-1)
	}
	return []string{"the worktree leaves out your uncommitted changes to " + what + "; commit them first if the run needs them"}
}

// uncommitted returns the paths that git status lists. It runs no filter, since a sandbox can have chosen which files get one.
func (r repo) uncommitted(ctx context.Context) (paths []string, err error) {
	config, err := gitconfig.Read(ctx, r.tools, r.dir)
	if err != nil {
		return nil, err
	}
	for _, name := range config.Subsections("filter") {
		r = r.with("filter."+name+".clean", "").with("filter."+name+".process", "").with("filter."+name+".required", "false")
	}
	// A filtered file must then pass by its size and time alone, also after a sandbox's git has refreshed the index.
	r = r.with("core.checkStat", "minimal").with("core.trustctime", "false")
	output, err := r.git(ctx, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=dirty")
	if output == "" {
		return nil, err
	}
	isLarge, err := r.largeFiles(ctx)
	for _, line := range split(output, 0) {
		if path := line[min(len("XY "), len(line)):]; !strings.HasPrefix(line, " M") || !isLarge[path] || !r.matchesPointer(ctx, path) {
			paths = append(paths, path)
		}
	}
	return paths, err
}
