package worktree

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/policy/layers"
	"github.com/agentvm/agentvm/policy/lazy"
)

// ArchiveDir returns where a project has the commits that its runs made, and that are on none of its branches.
// It holds a bare repository for each repository in the checkouts. They are outside the project because nobody
// may have reviewed those commits, which no push of the user's is to publish.
func ArchiveDir(store project.Store, top string) string {
	return filepath.Join(store.Data, "commits", "v1", project.Identity{Project: top}.Name())
}

// Archives returns those of the projects at and above a directory, or for the root directory all.
func Archives(store project.Store, dir string) (archives []string) {
	wanted := map[string]bool{}
	for top := range layers.Upward(dir) {
		wanted[ArchiveDir(store, top)] = true
	}
	parent := filepath.Dir(ArchiveDir(store, dir))
	entries, _ := os.ReadDir(parent) // there may be none yet
	for _, entry := range entries {
		if archive := filepath.Join(parent, entry.Name()); dir == "/" || wanted[archive] {
			archives = append(archives, archive)
		}
	}
	return archives
}

// Prune removes a finished run's files, once each commit in its checkout is safe elsewhere.
// It returns [project.ErrBusy] while another process prunes.
func (f Finished) Prune(ctx context.Context, store project.Store) error {
	lock, err := store.Place("finished").TryChange()
	if err != nil {
		return err
	}
	defer lock.Close()
	ctx, cancel := context.WithTimeout(ctx, collectTime)
	defer cancel()
	if err := f.salvage(ctx, Of(store, f.Identity)); err != nil {
		return fmt.Errorf("%s stays, since its commits could not be saved: %w", f.Dir, err)
	}
	return store.Discard(f.Dir)
}

// salvage adds to the archive each commit in the checkout that is nowhere else, whether or not anything refers to it.
func (f Finished) salvage(ctx context.Context, w Worktree) error {
	known, err := readRecord(f.Checkout())
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(f.Checkout())
	if errors.Is(err, fs.ErrNotExist) {
		return nil // a kill has left it in its first place
	} else if err != nil {
		return err
	}
	defer root.Close()
	return walkGitDirs(ctx, root, ".", func(gitDir string) error {
		s := salvager{Worktree: w, run: f, repository: repository{GitDir: gitDir}}
		if i := slices.IndexFunc(known.Repositories, func(r repository) bool { return r.GitDir == gitDir }); i >= 0 && w.hasRepository(known.Repositories[i].Path) {
			s.repository = known.Repositories[i]
		}
		if err := s.salvage(ctx); err != nil {
			return fmt.Errorf("%s: %w", gitDir, err)
		}
		return nil
	})
}

// walkGitDirs visits each directory that has a repository's objects, with its refs or its HEAD.
func walkGitDirs(ctx context.Context, root *os.Root, dir string, visit func(gitDir string) error) error {
	names, err := namesIn(root, dir)
	if errors.Is(err, fs.ErrPermission) && root.Chmod(dir, 0o700) == nil {
		names, err = namesIn(root, dir)
	}
	if err != nil {
		return err
	}
	isDir := func(name string) bool {
		info, err := root.Lstat(filepath.Join(dir, name))
		return err == nil && info.IsDir()
	}
	if isDir("objects") && (isDir("refs") || slices.Contains(names, "HEAD")) {
		if err := visit(dir); err != nil {
			return err
		}
	}
	for _, name := range names {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if isDir(name) {
			if err := walkGitDirs(ctx, root, filepath.Join(dir, name), visit); err != nil {
				return err
			}
		}
	}
	return nil
}

// salvager saves the commits of one git directory. Its Path is empty unless the project has that repository.
type salvager struct {
	Worktree
	repository
	run  Finished
	from *snapshot
}

func (s *salvager) salvage(ctx context.Context) (err error) {
	if s.from, err = s.takeSnapshot(ctx, s.run.Checkout(), s.GitDir); err != nil {
		return err
	}
	defer s.from.close()
	// What the sandbox left as HEAD may be nothing that git takes for one.
	if err := s.from.write("HEAD", []byte("ref: refs/heads/.invalid\n")); err != nil {
		return err
	}
	commits, err := s.uniqueCommits(ctx)
	if err != nil {
		return err
	}
	refs := s.from.refsToKeep(ctx, commits)
	if len(refs) == 0 {
		return nil
	}
	if err = s.archive(ctx, refs); err == nil || ctx.Err() != nil {
		return err
	}
	// A partial clone lacks the files of its older commits.
	if err := s.from.cutHistory(commits); err != nil {
		return err
	}
	return s.archive(ctx, refs)
}

// cutHistory makes the snapshot shallow at the parents of some commits that are not among them.
func (s *snapshot) cutHistory(commits []string) error {
	isAmong := map[string]bool{}
	for _, line := range commits {
		isAmong[strings.Fields(line)[0]] = true
	}
	shallow, _ := os.ReadFile(filepath.Join(s.dir, "shallow")) // most have none
	for _, line := range commits {
		for _, parent := range strings.Fields(line)[1:] {
			if !isAmong[parent] {
				shallow, isAmong[parent] = append(shallow, parent+"\n"...), true
			}
		}
	}
	return s.write("shallow", shallow)
}

// uniqueCommits returns, for each commit that is neither in the project nor on a server, its id and then its parents' ids.
func (s *salvager) uniqueCommits(ctx context.Context) (commits []string, err error) {
	all, err := s.from.git(ctx, "cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objecttype) %(objectname)")
	if err != nil {
		return nil, err
	}
	candidates := withPrefix(all, "commit ")
	known, err := s.from.serversTips(ctx)
	if err != nil || len(candidates) == 0 {
		return nil, err
	}
	if s.Path != "" {
		// A clone gets the project's unreachable commits too, which are not the run's.
		main := s.inProject(s.Path)
		found, err := main.feed(ctx, strings.Join(candidates, "\n")+"\n", "cat-file", "--batch-check=%(objecttype) %(objectname)")
		if err != nil {
			return nil, err
		}
		has := withPrefix(found, "commit ")
		slices.Sort(has)
		candidates = slices.DeleteFunc(candidates, func(id string) bool {
			_, ok := slices.BinarySearch(has, id)
			return ok
		})
		known = append(slices.Clip(s.Delivered), s.Base)
		if err := s.from.borrow(layers.GitDirOf(main.dir)); err != nil {
			return nil, err
		}
	}
	slices.Sort(candidates)
	commits, err = s.from.revList(ctx, candidates, known, "--parents")
	return slices.DeleteFunc(commits, func(line string) bool {
		_, ok := slices.BinarySearch(candidates, strings.Fields(line)[0])
		return !ok
	}), err
}

// withPrefix returns the rest of each line that has a prefix.
func withPrefix(text, prefix string) (rests []string) {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			rests = append(rests, strings.TrimSpace(rest))
		}
	}
	return rests
}

// serverURL matches an address on another machine. A path, or the sandbox's own loopback, may have gone with the sandbox.
var serverURL = lazy.Regexp(`^(?:(?:https?|ssh|git)://(?:[^/@]+@)?(?:[\w-]+\.)+[A-Za-z]+[:/]|(?:[^/@]+@)?(?:[\w-]+\.)+[A-Za-z]+:)`)

// serversTips returns the commits that a nested repository has fetched from a server, or pushed to one.
func (s *snapshot) serversTips(ctx context.Context) ([]string, error) {
	var prefixes []string
	for _, name := range s.config.Subsections("remote") {
		if serverURL().MatchString(s.config.Get("remote." + name + ".url")) {
			prefixes = append(prefixes, "refs/remotes/"+name+"/")
		}
	}
	if len(prefixes) == 0 {
		return nil, nil
	}
	refs, err := s.refs(ctx, prefixes...)
	return idsOf(refs), err
}

// refsToKeep returns refs that reach all of some commits: those that the repository has, and one named by its id for each other tip.
func (s *snapshot) refsToKeep(ctx context.Context, commits []string) (kept []ref) {
	isUnique, isReached := map[string]bool{}, map[string]bool{}
	for _, line := range commits {
		ids := strings.Fields(line)
		isUnique[ids[0]] = true
		for _, parent := range ids[1:] {
			isReached[parent] = true
		}
	}
	listed, _ := s.git(ctx, "for-each-ref", "--format=%(refname) %(objectname) %(*objectname)") // with a damaged ref, ids will do for names
	for _, line := range split(listed, '\n') {
		fields := strings.Fields(line)
		if commit := fields[len(fields)-1]; len(fields) > 1 && isUnique[commit] {
			kept, isReached[commit] = append(kept, ref{strings.TrimPrefix(fields[0], "refs/"), fields[1]}), true
		}
	}
	for _, line := range commits {
		if id := strings.Fields(line)[0]; !isReached[id] {
			kept = append(kept, ref{"unnamed/" + id, id})
		}
	}
	return kept
}

var notInFileName = lazy.Regexp(`[^\w.-]+`)

// archiveName returns project.git for the project's own repository, and otherwise a name from the git directory's path.
func (s *salvager) archiveName() string {
	if s.GitDir == ".git" && s.from.objectFormat() == "sha1" {
		return "project.git"
	}
	words := strings.Trim(notInFileName().ReplaceAllString(strings.ReplaceAll(s.GitDir, ".git", ""), "-"), "-.")
	return fmt.Sprintf("%.100s-%.4x.git", words, sha256.Sum256([]byte(s.GitDir+s.from.objectFormat())))
}

// archive fetches refs, with all their history, to refs/runs/RUN/ in the repository's archive.
func (s *salvager) archive(ctx context.Context, refs []ref) error {
	archive := repo{tools: s.Tools, dir: filepath.Join(ArchiveDir(s.Store, s.ID.Project), s.archiveName())}
	if err := s.createArchive(ctx, archive.dir); err != nil {
		return err
	}
	prefix := "refs/runs/" + s.ID.Worktree + s.run.Ended.Format("-20060102-150405.000") + "/"
	// These replace the snapshot's refs, of which any may be damaged.
	for _, name := range []string{"refs", "packed-refs"} {
		if err := os.RemoveAll(filepath.Join(s.from.dir, name)); err != nil {
			return err
		}
	}
	if err := os.Mkdir(filepath.Join(s.from.dir, "refs"), 0o700); err != nil {
		return err
	}
	var commands strings.Builder
	for _, r := range refs {
		fmt.Fprintf(&commands, "update %s%s\x00%s\x00\x00", prefix, r.name, r.id)
	}
	if _, err := s.from.feed(ctx, commands.String(), "update-ref", "--no-deref", "-z", "--stdin"); err != nil {
		return err
	}
	if _, err := archive.git(ctx, append(slices.Clip(fetchOptions), "--update-shallow", s.from.dir, "+"+prefix+"*:"+prefix+"*")...); err != nil {
		return err
	}
	if saved, err := archive.refs(ctx, prefix); err != nil || len(saved) < len(refs) {
		return errors.Join(fmt.Errorf("%s took %d of %d refs", archive.dir, len(saved), len(refs)), err)
	}
	large := lfsStore{s.run.Checkout(), filepath.Join(s.GitDir, "lfs/objects")}
	if s.Path != "" {
		return bringLargeFiles(ctx, large, s.inProject(s.Path)) // the collection may have left this submodule out
	}
	return lfsStoreOf(archive.dir, nil).addAll(ctx, large)
}

func (s *salvager) createArchive(ctx context.Context, dir string) error {
	if _, err := os.Lstat(dir); err == nil {
		return nil
	}
	scratch, err := s.Store.Scratch()
	if err != nil {
		return err
	}
	defer scratch.Close()
	if _, err := s.from.in(scratch.Dir).git(ctx, "init", "--quiet", "--bare", "--template=", "--object-format="+s.from.objectFormat(), "new"); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	return os.Rename(filepath.Join(scratch.Dir, "new"), dir)
}
