package writeback

import (
	"cmp"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/runtime/share/gitstore"
)

// This file decides whether one file's version in a commit or an index needs a review.

const (
	dangerHidden   = "you have a file there with hidden credentials, which your git would then store or overwrite"
	dangerIgnored  = "git ignores this name for credentials, and would then store any that you put in the file"
	dangerPath     = "git would write it outside the working tree, or into a git directory"
	dangerEmbedded = "it can make its directory a git repository, whose settings git obeys there"
)

func (j *judge) placesOrTop() []string {
	if places := j.places(); len(places) > 0 {
		return places
	}
	return []string{j.top} // a bare repository can be checked out anywhere
}

func (j *judge) classOf(top string, c change) Class {
	class := j.host.Classify(top+c.path, c.new.kind())
	if c.old.kind() != c.new.kind() {
		return stricter(class, j.host.Classify(top+c.path, c.old.kind()))
	}
	return class
}

func (j *judge) version(c change) {
	places := j.placesOrTop()
	if c.new.mode == modeSubmodule && !j.isInReviewedTree(c) {
		j.submodule(c)
	}
	for _, top := range places {
		if danger := j.dangerOf(top+c.path, c); danger != "" {
			j.findVersion(top, c, danger)
			return
		}
	}
	for _, top := range places {
		if class := j.classOf(top, c); !class.IsPlain() && !j.needsNoReview(top, class, c) {
			j.findVersion(top, c, "")
			return
		}
	}
}

func (j *judge) needsNoReview(top string, class Class, c change) bool {
	if class.isConditional {
		return j.isReviewed(c, []string{top}) || j.isHarmless(class, c)
	}
	if class.Harmless != nil { // an earlier .gitignore or config may be harmful now
		return j.isReviewed(c, j.places()) || j.isHarmless(class, c)
	}
	return j.isReviewed(c, j.places()) || c.new != version{} && j.history.recentlyHad(c)
}

func (v version) kind() Kind {
	if v.mode == modeLink {
		return Link
	}
	return File
}

// dangerOf covers the new files that no contents make harmless.
func (j *judge) dangerOf(file string, c change) string {
	switch name := strings.ToLower(path.Base(file)); {
	case c.new == version{}:
	case !isOrdinaryPath([]byte(c.path[1:])):
		return dangerPath
	case (name == "head" && j.mayBeRef(c.new) || name == "commondir") && !j.isInReviewedTree(c):
		return dangerEmbedded
	case c.old != version{} || j.credentials == nil || !j.credentials.MayHide(file) || j.isTracked(c.path):
	case j.credentials.Hides(file, string(c.new.id)):
		return dangerHidden
	case j.isCheckout && (name == ".env" || name == ".env.local"), path.Ext(name) != ".json" && j.newIgnores(nil).verdict(file) == ignored:
		return dangerIgnored
	}
	return ""
}

// mayBeRef is true of whatever git could take for a HEAD.
func (j *judge) mayBeRef(v version) bool {
	data, err := j.objects.Blob(v.id, maxText)
	return err != nil || v.mode == modeLink || startsAsRef(string(data))
}

func startsAsRef(text string) bool {
	id := hexRun().FindStringIndex(text[:min(len(text), 64)])
	return strings.HasPrefix(text, "ref:") || id != nil && id[0] == 0
}

func (j *judge) isTracked(file string) bool {
	return slices.ContainsFunc(j.reviewed(), func(tree gitstore.ID) bool {
		v, _ := j.versionIn(tree, file)
		return v != version{}
	})
}

func (j *judge) isInReviewedTree(c change) bool {
	return slices.ContainsFunc(j.reviewed(), func(tree gitstore.ID) bool {
		v, ok := j.versionIn(tree, c.path)
		return ok && v == c.new
	})
}

// isReviewed reports whether the user has the version already, in one of some working trees or in HEAD.
func (j *judge) isReviewed(c change, tops []string) bool {
	if c.new == (version{}) {
		// Another worktree may lack the file only because it is on another branch.
		return !slices.ContainsFunc(j.places(), func(top string) bool { return j.isLeaf(top + c.path) }) || j.isInReviewedTree(c)
	}
	return slices.ContainsFunc(tops, func(top string) bool { return j.isOnHost(top+c.path, c.new) }) || j.isInReviewedTree(c)
}

func (j *judge) isLeaf(file string) bool {
	return j.host.Kind(file) == File || j.host.Kind(file) == Link
}

// isOnHost reports whether a protected file of the host's has a version.
func (j *judge) isOnHost(file string, v version) bool {
	matches := func(contents *io.SectionReader) bool {
		id, err := gitstore.Hash(gitstore.BlobType, j.hashSize, contents.Size(), contents)
		return err == nil && id == v.id
	}
	// The guest can put any version in a working tree where the path is not protected.
	switch kind := j.host.Kind(file); {
	case kind != v.kind() || v.mode == modeSubmodule || j.host.Classify(file, kind).IsPlain():
		return false
	case kind == Link:
		return matches(sectionOf(j.host.Read(file)))
	}
	opened, err := j.host.Open(file)
	if err != nil {
		return false
	}
	defer opened.Close()
	info, err := opened.Stat()
	return err == nil && (v.mode == modeFile || info.Mode()&0o100 != 0) && matches(io.NewSectionReader(opened, 0, info.Size()))
}

// isHarmless applies the test that a write to the working tree would get.
func (j *judge) isHarmless(class Class, c change) bool {
	if class.Harmless == nil || class.State != nil {
		return false
	}
	before, after := j.blob(c.old, maxText), j.blob(c.new, maxText)
	return !before.Omitted && !after.Omitted && c.old.kind() == File && c.new.kind() == File &&
		class.Harmless(sectionOf(string(before.Data)), sectionOf(string(after.Data)))
}

func (j *judge) blob(v version, limit int64) Blob {
	switch v.mode {
	case 0:
		return Blob{}
	case modeSubmodule:
		return Blob{Mode: v.mode, Data: []byte("Subproject commit " + v.id.String() + "\n")}
	}
	data, err := j.objects.Blob(v.id, limit)
	return Blob{Mode: v.mode, Data: data, Omitted: err != nil}
}

func (j *judge) findVersion(top string, c change, danger string) {
	f := Finding{Path: top + c.path, Source: c.source, Danger: danger}
	if j.explains {
		f.Old, f.New = j.blob(c.old, maxReported), j.blob(c.new, maxReported)
	}
	j.find(f)
}

const maxSubmoduleDepth = 16

// submodule judges the commit that `git submodule update` would check out.
func (j *judge) submodule(c change) {
	for _, top := range j.places() {
		gitDir := cmp.Or(j.gitDirOf(top+c.path), j.moduleDir(top, c.path[1:]))
		if gitDir == "" {
			continue
		}
		if j.depth == maxSubmoduleDepth {
			j.giveUp("its submodules are nested too deeply")
			return
		}
		inner := j.repositoryAt(gitDir).newJudge("HEAD", j.explains)
		inner.budget, inner.depth = j.budget, j.depth+1
		inner.object(c.new.id)
		inner.close()
	}
}

// moduleDir returns the git directory that is kept for a submodule which is not checked out, or "".
func (j *judge) moduleDir(top, file string) string {
	name := file
	entries, _ := parseConfig(j.host.Read(top + "/.gitmodules")) // git stops at a mistake
	for _, e := range entries {
		if key, module := e.split(); key == "submodule.*.path" && e.value == file {
			name = module
		}
	}
	for _, gitDir := range j.gitDirs() {
		if dir := path.Join(gitDir, "modules", name); j.isGitDir(dir) {
			return dir
		}
	}
	return ""
}

// ignoreFiles judges the .gitignore files of the commit that HEAD or a branch is to have, whoever made that commit.
func (j *judge) ignoreFiles(name string, id gitstore.ID) {
	if j.credentials == nil || j.isHypothetical || name != "HEAD" && !strings.HasPrefix(name, "refs/heads/") {
		return
	}
	commit, err := j.objects.Commit(id)
	base := cmp.Or(j.treeOf(j.refs, name), j.treeOf(j.refs, "HEAD"))
	if err != nil || base == "" {
		return
	}
	j.compare(&comparison{judge: j, source: "commit " + id.String()[:12], visit: func(c change) {
		if path.Base(c.path) == ".gitignore" {
			j.version(c)
		}
	}}, commit.Tree, []gitstore.ID{base})
}

// checkout judges a commit that a ref is to have, if that ref is checked out. Even a trusted commit must not
// bring a hidden file into HEAD, because `git stash` stores every file that HEAD has.
func (j *judge) checkout(name string, id gitstore.ID) {
	if j.credentials == nil || id.IsZero() || j.isDone() {
		return
	}
	j.ignoreFiles(name, id)
	for _, gitDir := range j.gitDirsOn(name) {
		refs := gitstore.OpenRefs(j.host, gitDir, j.common, j.reftable)
		commit, err := j.objects.Commit(id)
		if err != nil {
			continue // it is no commit, or is held as missing
		}
		base := j.treeOf(refs, "HEAD")
		if j.isHypothetical {
			base = ""
		}
		tops := j.worktreesOf(gitDir)
		j.compare(&comparison{judge: j, source: "commit " + id.String()[:12], visit: func(c change) {
			for _, top := range tops {
				if file := top + c.path; c.old == (version{}) && j.credentials.MayHide(file) && j.credentials.Hides(file, string(c.new.id)) && !j.hasFound(file) {
					j.findVersion(top, c, dangerHidden)
				}
			}
		}}, commit.Tree, []gitstore.ID{base})
	}
}

func (j *judge) hasFound(file string) bool {
	return slices.ContainsFunc(j.report.Findings, func(f Finding) bool { return f.Path == file && f.Danger != "" })
}
