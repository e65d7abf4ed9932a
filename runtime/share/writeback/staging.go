package writeback

import (
	"hash/maphash"
	"io"
	"os"
	"path"
	"slices"
	"strings"
)

// This file keeps files with hidden credentials out of git's index. Once one is there, the user's
// next `git commit -a` or `git stash` stores its real contents among the objects, which the guest reads.

// Opener opens the host's regular files by their absolute paths, as far as the sandbox has them.
type Opener interface {
	Open(path string) (*os.File, error)
}

// Credentials knows which of the host's files have hidden credentials. It takes absolute paths.
type Credentials interface {
	Opener
	// MayHide goes by the path alone.
	MayHide(path string) bool
	// Hides reports whether the guest lacks any of a file. It does not if it knows the binary object id of the real contents.
	Hides(path, id string) bool
	// Tops returns the directories in which credentials are hidden.
	Tops() []string
}

// HideCredentials makes the guard judge an index by the files that it adds. It must be called before any other method.
func (g *Guard) HideCredentials(c Credentials) { g.credentials = c }

// worktreesOf returns the directories that git could take for the working tree of a git directory.
func (g *Guard) worktreesOf(gitDir string) (dirs []string) {
	if isDotGit(gitDir) {
		dirs = append(dirs, path.Dir(gitDir))
	}
	if dir := g.readSettings(gitDir).worktree; dir != "" {
		dirs = append(dirs, Resolve(g.host, from(gitDir, dir)))
	}
	if pointer := strings.TrimSpace(g.host.Read(gitDir + "/gitdir")); pointer != "" {
		dirs = append(dirs, path.Dir(Resolve(g.host, from(gitDir, pointer))))
	}
	for _, top := range g.credentials.Tops() {
		if target, ok := strings.CutPrefix(g.host.Read(top+"/.git"), "gitdir:"); ok && strings.EqualFold(Resolve(g.host, from(top, strings.TrimSpace(target))), gitDir) {
			dirs = append(dirs, top)
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// ignoresChanges are the flags with which a user keeps a key in a tracked file out of commits.
const ignoresChanges = assumeUnchanged | skipWorktree

// staging is an index that is to replace another.
type staging struct {
	files     Credentials
	gitDir    string
	worktrees []string
	index     *indexFile
	// before has the flags of the old entries that may hide something, and hidden the verdicts so far. Both go by a hash of the name.
	seed   maphash.Seed
	before map[uint64]uint32
	hidden map[uint64]bool
	// withheld are the host's paths of the files that the new index would expose.
	withheld []string
}

func (g *Guard) judgeStaging(gitDir string, before, after *io.SectionReader) (*staging, error) {
	s := &staging{
		files: g.credentials, gitDir: gitDir, worktrees: g.worktreesOf(gitDir),
		seed: maphash.MakeSeed(), before: map[uint64]uint32{}, hidden: map[uint64]bool{},
	}
	hashSize := g.hashSize(gitDir)
	if r, _ := openIndex(after, hashSize); r == nil {
		return s, nil // git refuses it
	}
	// What cannot be read of the old index counts as untracked.
	if old, err := parseIndex(before, hashSize); err == nil {
		_ = old.each(s.files, gitDir, func(e indexEntry) { s.before[maphash.Bytes(s.seed, e.name)] = e.flags & ignoresChanges })
	}
	var err error
	if s.index, err = parseIndex(after, hashSize); err != nil {
		return nil, err
	}
	return s, s.index.each(s.files, gitDir, s.judge)
}

// judge gives all the entries of a name the verdict of the first, so that one index tests one guess at the contents.
func (s *staging) judge(e indexEntry) {
	key := maphash.Bytes(s.seed, e.name)
	if flags, ok := s.before[key]; ok && (flags == 0 || e.flags&ignoresChanges != 0) {
		return
	}
	if _, ok := s.hidden[key]; ok {
		return
	}
	for _, dir := range s.worktrees {
		if file := path.Join(dir, string(e.name)); !s.hidden[key] && s.files.MayHide(file) {
			if s.hidden[key] = s.files.Hides(file, e.id()); s.hidden[key] {
				s.withheld = append(s.withheld, file)
			}
		}
	}
}

func (g *Guard) stagesNothingHidden(gitDir, name string, before, after *io.SectionReader) bool {
	switch {
	case g.credentials == nil || after.Size() == 0:
		return true
	case name != "index":
		// Its entries are judged with each index that names it, so they must never change.
		return isNamedByContents(after, name, g.hashSize(gitDir))
	}
	s, err := g.judgeStaging(gitDir, before, after)
	return err == nil && len(s.withheld) == 0
}

// IsIndex reports whether a file is an index that is judged by the files that it adds.
func (g *Guard) IsIndex(file string) bool {
	return g != nil && g.git && g.credentials != nil && strings.EqualFold(path.Base(file), "index") && g.isGitDir(path.Dir(g.top+file))
}

// Unstage returns the guest's index without the hidden files that it adds, and the host's paths of those.
// A hidden file whose changes git was told to ignore stays so. It returns no paths if it cannot help.
func (g *Guard) Unstage(file string, before, after *io.SectionReader) (index []byte, withheld []string) {
	s, err := g.judgeStaging(path.Dir(g.top+file), before, after)
	if err != nil || len(s.withheld) == 0 {
		return nil, nil
	}
	var entries []indexEntry
	size := 0
	err = s.index.each(s.files, s.gitDir, func(e indexEntry) {
		if key := maphash.Bytes(s.seed, e.name); s.hidden[key] {
			if e.flags |= s.before[key]; s.before[key] == 0 {
				return
			}
		}
		if size += len(e.head) + len(e.name); size <= maxRewritten {
			entries = append(entries, indexEntry{slices.Clone(e.head), slices.Clone(e.name), e.flags})
		}
	})
	if err != nil || size > maxRewritten {
		return nil, nil
	}
	return s.index.encode(entries), s.withheld
}

// translatedCredentials is [translated] for credentials.
type translatedCredentials struct {
	Credentials
	translate func(string) string
}

func (t translatedCredentials) Open(file string) (*os.File, error) {
	return t.Credentials.Open(t.translate(file))
}

func (t translatedCredentials) Hides(file, id string) bool {
	return t.Credentials.Hides(t.translate(file), id)
}
