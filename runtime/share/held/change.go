package held

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/runtime/paths"
	"github.com/agentvm/agentvm/runtime/share/credentials"
)

// MaxBytes bounds what is held for one project.
const MaxBytes = 256 << 20

// Version is a file or a link as it is at one moment. The zero value is none.
type Version struct {
	// Mode has the type, and the permissions.
	Mode uint32
	// Data is a file's contents, or a link's target.
	Data string
}

// readVersion follows no link at all.
func readVersion(dir *os.File, name string) (v Version, err error) {
	fd, err := OpenBeneath(int(dir.Fd()), name, unix.O_PATH)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return v, nil
	} else if err != nil {
		return v, err
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return v, err
	}
	switch v.Mode = st.Mode & (unix.S_IFMT | 0o777); st.Mode & unix.S_IFMT {
	case unix.S_IFLNK:
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(fd, "", target)
		v.Data = string(target[:max(n, 0)])
		return v, err
	case unix.S_IFREG:
		if st.Size > MaxBytes {
			return v, fmt.Errorf("it has more than %d bytes", MaxBytes)
		}
		file, err := os.Open(paths.OfFD(fd))
		if err != nil {
			return v, err
		}
		defer file.Close()
		data, err := io.ReadAll(io.LimitReader(file, MaxBytes))
		v.Data = string(data)
		return v, err
	}
	return v, nil
}

// Change is one that is held, as it was when it was read. That is what is applied,
// whatever a running guest has done since.
type Change struct {
	// ID changes with any of the rest.
	ID       string
	Project  Project
	Path     string
	Old, New Version
	// Review has Old as it may be shown, and New with the real values in place of its placeholders.
	Review credentials.Review
	// Problem says why it cannot be shown or applied. It can be dropped.
	Problem error
	// Repository is set if the change is to the state of the git directory at Path, and not to one file.
	Repository *Repository
}

var errGone = errors.New("the project's directory has been removed or replaced")

// open returns the project's top, if it is still the same directory.
func (p Project) open() (*os.File, error) {
	top, err := os.OpenFile(p.Path, unix.O_PATH|unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errGone
	} else if err != nil {
		return nil, err
	}
	now := p
	if _, err := identify(top, &now); err != nil || now != p {
		top.Close()
		return nil, cmp.Or(err, errGone)
	}
	return top, nil
}

func (p Project) tree() (*Tree, error) {
	dir, err := os.OpenFile(filepath.Join(p.Dir, treeDir), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	return NewTree(dir), err
}

// Changes returns those that differ from what the host has, with a directory's removal after its files'.
func (p Project) Changes() (changes []Change, err error) {
	tree, err := p.tree()
	if err != nil {
		return nil, err
	}
	defer tree.Close()
	top, gone := p.open()
	if gone == nil {
		defer top.Close()
	}
	volume := sync.OnceValue(func() *credentials.Volume {
		v := credentials.NewVolume(credentials.Mounted{p.Path}, p.Path, p.Path, nil)
		v.FindLinks(credentials.FullSearch)
		return v
	})
	err = tree.Walk("", func(file string, state State) {
		c := Change{Project: p, Path: file, Problem: gone}
		if state == Written {
			sweepDrafts(tree, top, file)
			c.New, err = readVersion(tree.dir, Name(file))
			c.Problem = cmp.Or(c.Problem, err)
		}
		if c.Problem == nil {
			c.Old, c.Problem = readVersion(top, file[1:])
		}
		if c.Problem == nil {
			c.Review, c.Problem = c.review(volume)
		}
		c.ID = fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%s %q %v %v", p.Dir, file, sum(c.Old), sum(c.New))))
		if c.Old != c.applied() || c.Problem != nil {
			changes = append(changes, c)
		}
	})
	slices.SortFunc(changes, func(a, b Change) int { return cmp.Compare(a.Path+"\xff", b.Path+"\xff") })
	return groupRepositories(tree, top, changes), err
}

// sweepDrafts removes what a kill has left of an attempt to give the host a file, which is then still held.
func sweepDrafts(tree *Tree, top *os.File, file string) {
	atomicfile.SweepAt(tree.FD(), path.Base(file))
	if top != nil {
		atomicfile.SweepAt(int(top.Fd()), "."+file)
	}
}

func (c Change) review(volume func() *credentials.Volume) (credentials.Review, error) {
	rule := credentials.RuleFor(c.Project.Path, c.Path)
	if c.Old.Mode&unix.S_IFMT != unix.S_IFREG {
		rule = credentials.Rule{}
	} else if !rule.Format.IsMasked() {
		rule = volume().Rule(c.Path) // it may have one from a link
		if rule.IsZero() {
			rule = credentials.GuessRule(c.Old.Data, c.New.Data) // or from a link in another volume
		}
	}
	if c.New.Mode&unix.S_IFMT == unix.S_IFREG {
		return credentials.NewReview(rule, c.Old.Data, c.New.Data)
	}
	// The guest can read a link's target, so no value goes there.
	review, err := credentials.NewReview(rule, c.Old.Data, "")
	review.Applied = c.New.Data
	return review, err
}

// Risk says what a user must have seen before the change is applied, as the rest of a sentence about it. Most changes have none.
func (c Change) Risk() string {
	switch {
	case c.Repository != nil:
		return c.Repository.risk()
	case len(c.Review.Lost) > 0:
		return "would lose the real value of " + strings.Join(c.Review.Lost, ", ")
	}
	return ""
}

// applied returns what the host is to have.
func (c Change) applied() Version { return Version{c.New.Mode, c.Review.Applied} }

func sum(v Version) [32]byte { return sha256.Sum256(fmt.Append(nil, v.Mode, " ", v.Data)) }

// Drop forgets the change, so that the guest sees the host's file again.
func (c Change) Drop() error {
	tree, err := c.Project.tree()
	if err != nil {
		return err
	}
	defer tree.Close()
	if c.Repository == nil {
		return tree.Clear(c.Path)
	}
	for _, file := range c.Repository.files {
		if err := tree.Clear(file.Path); err != nil {
			return err
		}
	}
	return nil
}

// Apply gives the host the change. A sandbox may be running, so it follows no link in the project.
func (c Change) Apply() error {
	if c.Problem != nil {
		return c.Problem
	}
	if c.Repository != nil {
		return c.applyRepository()
	}
	top, err := c.Project.open()
	if err != nil {
		return err
	}
	defer top.Close()
	tree, err := c.Project.tree()
	if err != nil {
		return err
	}
	defer tree.Close()
	fd, err := openDir(int(top.Fd()), path.Dir(c.Path))
	if err != nil {
		return fmt.Errorf("its directory: %w", err)
	}
	dir, name := os.NewFile(uintptr(fd), ""), path.Base(c.Path)
	defer dir.Close()
	if now, err := readVersion(dir, name); err != nil || now != c.Old {
		return cmp.Or(err, errors.New("the host's file has just changed; look again"))
	}
	switch {
	case c.New != Version{}:
		err = c.applied().write(fd, name, tree)
	case c.Old.Mode&unix.S_IFMT == unix.S_IFDIR:
		err = unix.Unlinkat(fd, name, unix.AT_REMOVEDIR)
	default:
		err = unix.Unlinkat(fd, name, 0)
	}
	if err != nil {
		return err
	}
	return c.forgetUnlessChanged(tree)
}

// openDir makes a directory again that the user has removed, to whom it looked empty.
func openDir(top int, dir string) (int, error) {
	fd, err := OpenBeneath(top, "."+dir, unix.O_PATH|unix.O_DIRECTORY)
	if !errors.Is(err, unix.ENOENT) || dir == "/" {
		return fd, err
	}
	parent, err := openDir(top, path.Dir(dir))
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent)
	var owner unix.Stat_t
	if err := unix.Fstat(parent, &owner); err != nil {
		return -1, err
	}
	if err := unix.Mkdirat(parent, path.Base(dir), 0o777); err != nil {
		return -1, err
	}
	if fd, err = OpenBeneath(parent, path.Base(dir), unix.O_PATH|unix.O_DIRECTORY); err == nil {
		_ = unix.Fchownat(fd, "", int(owner.Uid), int(owner.Gid), unix.AT_EMPTY_PATH) // as for a file
	}
	return fd, err
}

func (c Change) forgetUnlessChanged(tree *Tree) error {
	if now, err := readVersion(tree.dir, Name(c.Path)); err != nil || now != c.New {
		return err
	}
	return tree.Clear(c.Path)
}

// write replaces a file in one step, with one that has its directory's owner. The draft
// waits in the tree if it can, so that a kill leaves nothing in the project.
func (v Version) write(dir int, name string, tree *Tree) error {
	var owner unix.Stat_t
	if err := unix.Fstat(dir, &owner); err != nil {
		return err
	}
	// The owner matters under sudo, and can be set there.
	if v.Mode&unix.S_IFMT == unix.S_IFLNK {
		return atomicfile.StagedSymlinkAt(tree.FD(), v.Data, dir, name, func(dir int, draft string) {
			_ = unix.Fchownat(dir, draft, int(owner.Uid), int(owner.Gid), unix.AT_SYMLINK_NOFOLLOW)
		})
	}
	file, err := atomicfile.CreateAt(dir, name, fs.FileMode(v.Mode))
	if err != nil {
		return err
	}
	defer file.Close()
	file.StageIn(tree.FD())
	if _, err := file.WriteString(v.Data); err != nil {
		return err
	}
	_ = file.Chown(int(owner.Uid), int(owner.Gid))
	return file.Commit()
}

// DraftPrefix starts the name of a file that is about to replace another. The file server lets no guest at those.
const DraftPrefix = atomicfile.DraftPrefix
