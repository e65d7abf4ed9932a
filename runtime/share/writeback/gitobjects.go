package writeback

import (
	"crypto/sha1" //nolint:gosec // only for the size of git's object ids
	"crypto/sha256"
	"encoding/hex"
	"io"
	"path"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/lazy"
	"github.com/agentvm/agentvm/runtime/share/gitstore"
)

// An object reaches the host only under the id of its contents. It does nothing there until a ref or the index names it.

var (
	looseObject = lazy.Regexp(`^[0-9a-f]{2}/(?:[0-9a-f]{38}|[0-9a-f]{62})$`)
	packFile    = lazy.Regexp(`^pack/[\w.-]+\.(?:pack|idx)$`)
	// besideObjects are temporary files and marks, from which git takes no object.
	besideObjects = lazy.Regexp(`^(?:(?:[0-9a-f]{2}/|pack/|info/|info/commit-graphs/)?tmp_\w+|tmp_objdir-[\w-]+/.+|pack/[\w.-]+\.(?:keep|promisor|mtimes)|info/packs(?:_\w{6})?)$`)
	// objectCache are the caches that git believes without a check, and works without.
	objectCache = lazy.Regexp(`^(?:pack/(?:[\w.-]+\.(?:rev|bitmap)|multi-pack-index(?:\.d/.+)?)|info/commit-graph(?:s/[\w.-]+)?)$`)
)

// discarded is the class of a file that the host is better off without.
var discarded = Class{By: policy.GitProtection, Write: Discard, Removal: Pass}

// classifyObject takes a file's path in the objects directory.
func (r repository) classifyObject(name string) Class {
	class := Class{By: policy.GitProtection, Write: Refuse, Reason: "git objects must match their ids", Removal: Pass}
	switch file := r.gitDir + "/objects/" + name; {
	case looseObject().MatchString(name):
		id, _ := gitstore.ParseID(strings.Replace(name, "/", "", 1))
		class.Harmless = func(_, after *io.SectionReader) bool { return gitstore.VerifyLoose(after, id) == nil }
	case strings.HasPrefix(name, "pack/.tmp-") && objectCache().MatchString(name):
		// git repack fails if it cannot rename this to the name under which it is discarded.
		return r.guestOnly("objects/" + name)
	case !packFile().MatchString(name):
		return classifyBesideObjects(name)
	case path.Ext(name) == ".idx" && !r.exists(file) && !r.host.IsStable(strings.TrimSuffix(file, "idx")+"pack"):
		return r.guestOnly("objects/" + name) // until `cp -r` has brought the pack too
	case path.Ext(name) == ".idx":
		class.Harmless = func(_, after *io.SectionReader) bool {
			return r.withStable(strings.TrimSuffix(file, "idx")+"pack", func(pack *io.SectionReader) bool { return r.isSoundPack(name, pack, after) })
		}
	case !r.exists(strings.TrimSuffix(file, "pack") + "idx"):
		return Class{} // git does not see a pack until it has an index
	default:
		class.Harmless = func(_, after *io.SectionReader) bool {
			return r.withStable(strings.TrimSuffix(file, "pack")+"idx", func(idx *io.SectionReader) bool { return r.isSoundPack(name, after, idx) })
		}
	}
	// The guest's git gc would remove what only the host's branches need.
	// A checkout keeps every commit that its run made, which no undo journal has.
	class.keepsIf = func() bool {
		return !strings.HasPrefix(name, "pack/.tmp-") && (r.isCheckout && policy.Within(r.top+"/.git", r.common) || r.hasHeldRefs())
	}
	return class
}

func classifyBesideObjects(name string) Class {
	switch {
	case besideObjects().MatchString(name):
		return Class{}
	case objectCache().MatchString(name):
		return discarded
	}
	return Class{By: policy.GitProtection}
}

// guestOnly is the class of a file that the guest keeps to itself, and that the user is not asked about.
func (r repository) guestOnly(name string) Class {
	return Class{By: policy.GitProtection, Removal: Pass, State: &State{Name: r.nameInCommon(name), Private: true}}
}

// isSoundPack takes the name of either file.
func (r repository) isSoundPack(name string, pack, idx *io.SectionReader) bool {
	// A multi-pack index has offsets for the pack of that name, so another pack must not take the name.
	if dir := r.gitDir + "/objects/pack/"; r.exists(dir+"multi-pack-index") || r.exists(dir+"multi-pack-index.d") {
		hashSize, _ := r.format()
		checksum := make([]byte, hashSize)
		if _, err := pack.ReadAt(checksum, pack.Size()-int64(hashSize)); err != nil || !strings.Contains(name, "-"+hex.EncodeToString(checksum)+".") {
			return false
		}
	}
	return r.matchesIndex(pack, idx)
}

// matchesIndex remembers its answer, because git repack renames each pack twice.
func (g *Guard) matchesIndex(pack, idx *io.SectionReader) bool {
	packSum, packOK := digestOf(pack)
	idxSum, idxOK := digestOf(idx)
	if !packOK || !idxOK {
		return false
	}
	if g.memory.soundPacks.Contains(packSum + idxSum) {
		return true
	}
	// An index of one hash has the wrong length for the other, so git refuses it there.
	sound := gitstore.VerifyPack(pack, idx, sha1.Size) == nil || gitstore.VerifyPack(pack, idx, sha256.Size) == nil
	if sound {
		g.memory.soundPacks.Add(packSum+idxSum, struct{}{})
	}
	return sound
}

func digestOf(file *io.SectionReader) (digest string, ok bool) {
	sum := sha256.New()
	_, err := io.Copy(sum, io.NewSectionReader(file, 0, file.Size()))
	return hex.EncodeToString(sum.Sum(nil)), err == nil
}

func lfsObjectClass(oid string) Class {
	return Class{By: policy.GitProtection, Write: Refuse, Reason: "Git LFS objects must match their ids", Removal: Pass, Harmless: func(_, after *io.SectionReader) bool {
		digest, ok := digestOf(after)
		return ok && digest == oid
	}}
}
