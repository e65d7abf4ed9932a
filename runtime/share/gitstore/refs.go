package gitstore

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strings"
)

// Refs reads the refs that one worktree sees. It reads packed-refs and each stack of reftables once,
// so it is for one task, and it is not safe for concurrent use.
type Refs struct {
	files             Files
	gitDir, commonDir string
	reftable          bool
	// stored has the packed refs or the reftables of each git directory that has been read.
	stored map[string]storedRefs
}

type storedRefs struct {
	refs map[string]Ref
	err  error
}

// OpenRefs opens no file until a ref is read, and keeps none open. For the main worktree, gitDir is commonDir.
func OpenRefs(files Files, gitDir, commonDir string, reftable bool) *Refs {
	return &Refs{files, gitDir, commonDir, reftable, map[string]storedRefs{}}
}

// isPerWorktree reports whether each worktree has its own ref of a name.
func isPerWorktree(name string) bool {
	return strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_-") == "" ||
		strings.HasPrefix(name, "refs/bisect/") || strings.HasPrefix(name, "refs/worktree/") || strings.HasPrefix(name, "refs/rewritten/")
}

// locate returns the git directory that stores a ref, and its name there.
func (r *Refs) locate(name string) (dir, stored string) {
	if rest, ok := strings.CutPrefix(name, "main-worktree/"); ok && isPerWorktree(rest) {
		return r.commonDir, rest
	}
	if parts := strings.SplitN(name, "/", 3); len(parts) == 3 && parts[0] == "worktrees" && isPerWorktree(parts[2]) {
		return r.commonDir + "/worktrees/" + parts[1], parts[2]
	}
	if isPerWorktree(name) {
		return r.gitDir, name
	}
	return r.commonDir, name
}

// Lookup returns a ref's own value by its full name. For a ref that does not exist it returns the zero Ref, and no error.
func (r *Refs) Lookup(name string) (Ref, error) {
	if !IsRefName(name) {
		return Ref{}, fmt.Errorf("%.100q is not a ref's name", name)
	}
	dir, stored := r.locate(name)
	if r.reftable && name != "FETCH_HEAD" && name != "MERGE_HEAD" { // those are files in any repository
		refs, err := r.storedIn(dir)
		return refs[stored], err
	}
	ref, err := r.readLoose(dir, stored)
	if !errors.Is(err, fs.ErrNotExist) {
		return ref, err
	} else if r.reftable || !strings.HasPrefix(name, "refs/") {
		return Ref{}, nil
	}
	refs, err := r.storedIn(r.commonDir)
	return refs[name], err
}

// Resolve follows symbolic refs. For a ref that does not exist, such as a branch with no commit yet, it returns no id and no error.
func (r *Refs) Resolve(name string) (ID, error) {
	for range maxRefDepth {
		ref, err := r.Lookup(name)
		if err != nil || ref.Target == "" {
			return ref.ID, err
		}
		name = ref.Target
	}
	return "", tooMany("symbolic refs in a chain", maxRefDepth)
}

// All returns the refs below refs/. With an error, it returns those that could be read.
// It skips the files that git does not take for refs, such as locks.
func (r *Refs) All() (map[string]Ref, error) {
	listing := refListing{Refs: r, refs: map[string]Ref{}}
	dirs := []string{r.commonDir}
	if r.gitDir != r.commonDir {
		dirs = append(dirs, r.gitDir)
	}
	for _, dir := range dirs {
		if r.reftable || dir == r.commonDir {
			listing.addStored(dir)
		}
		if !r.reftable {
			listing.addLoose(dir, "refs")
		}
	}
	return listing.refs, listing.err
}

type refListing struct {
	*Refs
	refs    map[string]Ref
	visited int
	// err is the first error.
	err error
}

func (l *refListing) addStored(dir string) {
	refs, err := l.storedIn(dir)
	l.err = cmp.Or(l.err, err)
	for name, ref := range refs {
		if home, _ := l.locate(name); strings.HasPrefix(name, "refs/") && (home == dir || !l.reftable) {
			l.refs[name] = ref
		}
	}
}

func (l *refListing) addLoose(dir, prefix string) {
	for _, element := range l.files.List(dir + "/" + prefix) {
		if l.visited++; l.visited > maxRefs {
			l.err = cmp.Or(l.err, tooMany("refs", maxRefs)) // independent: it only makes an error
			return
		}
		name := prefix + "/" + element
		if !IsRefName(name + "/x") {
			continue
		}
		ref, err := l.readLoose(dir, name)
		if err != nil {
			l.addLoose(dir, name)
		}
		switch home, _ := l.locate(name); {
		case home != dir || !IsRefName(name) || errors.Is(err, fs.ErrNotExist):
		case err != nil:
			delete(l.refs, name) // it hides the packed value
			l.err = cmp.Or(l.err, err)
		default:
			l.refs[name] = ref
		}
	}
}

func (r *Refs) readLoose(dir, name string) (Ref, error) {
	text, err := readText(r.files, dir+"/"+name)
	if err != nil {
		return Ref{}, err
	}
	ref, ok := ParseRef(text)
	if !ok {
		return Ref{}, fmt.Errorf("the ref %.100q is malformed", name)
	}
	return ref, nil
}

func (r *Refs) storedIn(dir string) (map[string]Ref, error) {
	stored, ok := r.stored[dir]
	if !ok {
		if r.reftable {
			stored.refs, stored.err = r.readStack(dir + "/reftable")
		} else {
			stored.refs, stored.err = r.readPacked(dir + "/packed-refs")
		}
		r.stored[dir] = stored
	}
	return stored.refs, stored.err
}

func (r *Refs) readPacked(path string) (map[string]Ref, error) {
	f, err := open(r.files, path)
	if errors.Is(err, fs.ErrNotExist) {
		return map[string]Ref{}, nil
	} else if err != nil {
		return nil, err
	}
	defer f.close()
	refs, err := ParsePackedRefs(f.SectionReader)
	if err != nil {
		return nil, fmt.Errorf("packed-refs: %w", err)
	}
	return refs, nil
}

// readStack starts again if git merges tables meanwhile.
func (r *Refs) readStack(dir string) (refs map[string]Ref, err error) {
	for range 3 {
		var list string
		if list, err = readText(r.files, dir+"/tables.list"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if refs, err = r.readTables(dir, list); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return refs, err
}

func (r *Refs) readTables(dir, list string) (map[string]Ref, error) {
	if strings.Count(list, "\n") > maxTables {
		return nil, tooMany("reftables", maxTables)
	}
	refs, work := map[string]Ref{}, budget(2*maxRefsFile)
	for name := range strings.FieldsFuncSeq(list, func(c rune) bool { return c == '\n' }) {
		if strings.ContainsAny(name, "/\x00") {
			return nil, fmt.Errorf("%.100q is not a reftable's name", name)
		}
		f, err := open(r.files, dir+"/"+name)
		if err != nil {
			return nil, err
		}
		table, err := readTable(f.SectionReader, &work, false)
		f.close()
		if err != nil {
			return nil, fmt.Errorf("reftable %.100q: %w", name, err)
		}
		maps.Copy(refs, table.Refs)
	}
	maps.DeleteFunc(refs, func(_ string, ref Ref) bool { return ref == Ref{} })
	return refs, nil
}
