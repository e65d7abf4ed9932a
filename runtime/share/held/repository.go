package held

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/share/gitstore"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// Repository is the held refs, index and other state of one git repository. They are applied or dropped together.
type Repository struct {
	// Report is the sum of the files' reports.
	writeback.Report
	// Names are the files', in the common git directory.
	Names []string
	// MovedOn is set if the user's git has changed one of the files since. Applying then gives each tip a new branch.
	MovedOn bool

	files []Change
	bases []string
}

var errStillWritten = errors.New("the sandbox is still writing it; look again")

// projectFiles opens a project's files by their paths in it, and follows no link.
type projectFiles struct{ top *os.File }

func (p projectFiles) Open(file string) (*os.File, error) {
	fd, err := OpenBeneath(int(p.top.Fd()), "."+file, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), file), nil
}

func (p projectFiles) List(dir string) []string {
	listing, err := p.Open(dir)
	if err != nil {
		return nil
	}
	defer listing.Close()
	names, _ := listing.Readdirnames(0) // what cannot be read is missing
	return names
}

// groupRepositories replaces the changes that have notes with one for each repository. top is nil if the project is gone.
func groupRepositories(tree *Tree, top *os.File, changes []Change) (grouped []Change) {
	places, bases := map[string]int{}, writeback.Bases{Host: projectFiles{top}}
	for _, c := range changes {
		note, err := tree.Note(c.Path)
		if !tree.HasNote(c.Path) || err == nil && note.Name == "" {
			grouped = append(grouped, c)
			continue
		}
		if note.Private {
			continue
		}
		dir := note.Repository(c.Path)
		if _, ok := places[dir]; !ok {
			places[dir], grouped = len(grouped), append(grouped, Change{Project: c.Project, Path: dir, Repository: &Repository{}})
		}
		if sum, _ := Sum(strings.NewReader(c.New.Data)); err == nil && sum != note.Sum { // memory can be read
			err = errStillWritten
		}
		group := &grouped[places[dir]]
		group.Problem = cmp.Or(group.Problem, c.Problem, err)
		group.Repository.add(c, note)
		if top != nil && (note.Name == writeback.SetAsideName || bases.Of(c.Path, note.Name) != note.Base) {
			group.Repository.MovedOn = true
		}
	}
	for _, i := range places {
		grouped[i].ID = grouped[i].Repository.id(grouped[i].Project)
	}
	return grouped
}

func (r *Repository) add(c Change, note Note) {
	r.files, r.bases, r.Names = append(r.files, c), append(r.bases, note.Base), append(r.Names, note.Name)
	if note.Report.Incomplete != writeback.Waiting {
		r.Incomplete = cmp.Or(r.Incomplete, note.Report.Incomplete)
	}
	for _, tip := range note.Report.Tips {
		if !slices.Contains(r.Tips, tip) {
			r.Tips = append(r.Tips, tip)
		}
	}
	for _, f := range note.Report.Findings {
		i := slices.IndexFunc(r.Findings, f.IsSameVersion)
		if i < 0 {
			r.Findings = append(r.Findings, f)
		} else if strings.HasPrefix(f.Source, "commit") {
			r.Findings[i] = f // that says more than "the index"
		}
	}
}

// id does not change when `git status` rewrites the index.
func (r *Repository) id(p Project) string {
	hash := sha256.New()
	// A list of reftables or a split index does not show what it brings.
	fmt.Fprintf(hash, "%s %v %s", p.Dir, r.MovedOn, Note{Report: r.Report}.Encode())
	for i, c := range r.files {
		fmt.Fprintf(hash, " %q %s", c.Path, writeback.Fingerprint(r.Names[i], io.NewSectionReader(strings.NewReader(c.New.Data), 0, int64(len(c.New.Data)))))
	}
	return fmt.Sprintf("%.16x", hash.Sum(nil))
}

// RepositoriesLast sorts changes so that a repository's state comes after the files that it may wait for.
func RepositoriesLast(changes []Change) []Change {
	rank := map[bool]int{true: 1}
	slices.SortStableFunc(changes, func(a, b Change) int { return rank[a.Repository != nil] - rank[b.Repository != nil] })
	return changes
}

func (r *Repository) risk() string {
	for _, f := range r.Findings {
		if f.Danger != "" {
			return "has " + f.Path + ", but " + f.Danger
		}
	}
	if r.Incomplete != "" {
		return "could not be checked: " + r.Incomplete
	}
	return ""
}

// IsReviewed reports whether the change is to a repository's state, and the host has by now every version of a file that it brings.
func (c Change) IsReviewed() bool {
	r := c.Repository
	if r == nil || c.Problem != nil || r.MovedOn || r.risk() != "" {
		return false
	}
	root, err := os.OpenFile("/", unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return false
	}
	defer root.Close()
	return !slices.ContainsFunc(r.Findings, func(f writeback.Finding) bool {
		now, err := readVersion(root, "."+f.Path)
		isSameKind := now.Mode&unix.S_IFMT == f.New.Mode&unix.S_IFMT && (now.Mode|f.New.Mode)&0o100 == now.Mode&0o100
		return err != nil || f.New.Omitted || !isSameKind || now.Data != string(f.New.Data)
	})
}

// applyRepository takes git's own locks, and changes nothing if the user's git has changed any of the files since they were shown.
func (c Change) applyRepository() error {
	r := c.Repository
	if err := c.checkTips(); err != nil {
		return err
	}
	if r.MovedOn {
		return c.applyAsBranches()
	}
	top, err := c.Project.open()
	if err != nil {
		return err
	}
	defer top.Close()
	files, bases := slices.Clone(r.files), writeback.Bases{Host: projectFiles{top}}
	for i, file := range files {
		unlock, err := lockForGit(top, file.Path)
		if err != nil {
			return err
		}
		defer unlock()
		if bases.Of(file.Path, r.Names[i]) != r.bases[i] {
			return fmt.Errorf("your git has just changed %s; look again", r.Names[i])
		}
		// `git status` may have written the index again.
		if files[i].Old, err = readVersion(top, file.Path[1:]); err != nil {
			return err
		}
	}
	// `git pack-refs` moves a ref from one file to another, and HEAD names a branch.
	rank := func(c Change) int {
		return slices.Index([]bool{c.New == Version{}, path.Base(c.Path) == "HEAD", true}, true)
	}
	slices.SortStableFunc(files, func(a, b Change) int { return rank(b) - rank(a) })
	for _, file := range files {
		if err := file.Apply(); err != nil {
			return fmt.Errorf("%s: %w", path.Base(file.Path), err)
		}
	}
	return nil
}

func lockForGit(top *os.File, file string) (unlock func(), err error) {
	dir, err := openDir(int(top.Fd()), path.Dir(file))
	if err != nil {
		return nil, err
	}
	lock := path.Base(file) + ".lock"
	if err = unix.Mknodat(dir, lock, unix.S_IFREG|0o644, 0); err != nil {
		unix.Close(dir)
		return nil, fmt.Errorf("take git's lock %s.lock: %w; if no git is running, remove it", file[1:], err)
	}
	return func() {
		_ = unix.Unlinkat(dir, lock, 0) // git says what to do about one that stays
		unix.Close(dir)
	}, nil
}

// DropPrivate forgets the files that only the project's sandboxes see.
func (p Project) DropPrivate() error {
	tree, err := p.tree()
	if err != nil {
		return err
	}
	defer tree.Close()
	var failure error
	err = tree.Walk("", func(file string, _ State) {
		if note, err := tree.Note(file); err == nil && note.Private && failure == nil {
			failure = tree.Clear(file)
		}
	})
	return cmp.Or(failure, err)
}

// checkTips fails if the user's git has pruned a commit, which no ref of its own had.
func (c Change) checkTips() error {
	top, err := c.Project.open()
	if err != nil {
		return err
	}
	defer top.Close()
	for _, tip := range c.Repository.Tips {
		id, _ := gitstore.ParseID(tip.ID) // the file server wrote it
		objects := gitstore.OpenObjects(projectFiles{top}, c.Path, len(id))
		_, err := objects.Commit(id)
		if objects.Close(); errors.Is(err, gitstore.ErrMissing) {
			return fmt.Errorf("git has pruned the commit %.12s since; drop the change", tip.ID)
		}
	}
	return nil
}

func (c Change) applyAsBranches() error {
	for _, tip := range c.Repository.Tips {
		if _, err := os.Lstat(c.Project.Path + c.Path + "/reftable"); err == nil {
			return fmt.Errorf("the repository has reftables, so run `git branch %s %s` yourself, and then drop the change", tip.BranchName(), tip.ID)
		}
		branch := Change{Project: c.Project, Path: c.Path + "/refs/heads/" + tip.BranchName(), New: Version{unix.S_IFREG | 0o644, tip.ID + "\n"}}
		branch.Review.Applied = branch.New.Data
		if err := branch.Apply(); err != nil {
			return fmt.Errorf("make the branch %s: %w", tip.BranchName(), err)
		}
	}
	return c.Drop()
}
