package gitstore

import (
	"errors"
	"fmt"
)

const (
	// maxParsed bounds a commit, tag or tree. A tree of that size has about a million entries.
	maxParsed = 64 << 20
	// maxDelta bounds a delta, its base and its result. Other blobs are verified as streams, at any size.
	maxDelta = 256 << 20
	// maxChain is twice the longest chain of deltas that git makes.
	maxChain = 8192
	// maxCached bounds the objects that are kept as bases for deltas. It is git's own default.
	maxCached = 96 << 20
	// maxPackObjects is above the 11 million of Linux. VerifyPack needs 24 bytes for each.
	maxPackObjects = 16 << 20
	// maxPacks bounds the descriptors of one Objects. Git repacks at 50.
	maxPacks = 2000
	// maxAlternates bounds the object directories of one repository, and maxAlternateDepth is git's limit on their nesting.
	maxAlternates, maxAlternateDepth = 64, 5
	// maxTagDepth bounds tags of tags.
	maxTagDepth = 64

	// readingWork bounds the bytes that one Objects reads and unpacks.
	readingWork = 4 << 30
	// VerifyPack unpacks at most verifyingWork bytes, and verifyingRatio more for each byte of the pack.
	verifyingWork, verifyingRatio = 16 << 30, 200

	// maxRefsFile bounds packed-refs, and a stack of reftables, both as stored and as unpacked. That is about two million refs.
	maxRefsFile = 128 << 20
	// maxRefs bounds the refs and log entries of one file, and the files that a listing of refs visits.
	maxRefs = 2 << 20
	// maxRefName is the longest path of Linux, and maxRefDepth is git's limit on symbolic refs.
	maxRefName, maxRefDepth = 4096, 5
	// maxTables is far more than git leaves, since it merges reftables as they come.
	maxTables = 1000
	// maxText bounds a loose ref, a list of reftables and a list of alternates.
	maxText = 1 << 20
)

// ErrLimit is the cause of each error for input that may be valid, but is too large or takes too much work.
var ErrLimit = errors.New("too large to check")

func tooLarge(what string, limit int64) error {
	return fmt.Errorf("%w: %s has more than %d bytes", ErrLimit, what, limit)
}

func tooMany(what string, limit int) error {
	return fmt.Errorf("%w: more than %d %s", ErrLimit, limit, what)
}

// budget is the work that is left, in bytes.
type budget int64

// stepCost is charged for a step whose time does not depend on a size, such as opening a file.
const stepCost = 256

func (b *budget) spend(size int64) error {
	if size < 0 || size > int64(*b) {
		*b = 0
		return fmt.Errorf("%w: it unpacks to too much data", ErrLimit)
	}
	*b -= budget(size)
	return nil
}
