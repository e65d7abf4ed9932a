package exportfs

import (
	"os"

	"github.com/agentvm/agentvm/runtime/share/credentials"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// maxLinkSearch bounds the directory entries of a search for protected links, since a volume can be any size.
const maxLinkSearch = 5_000_000

// guard returns nil if no change to the export is held.
func (e *export) guard() *writeback.Guard {
	if r := e.rules.Load(); r != nil {
		return r.guard
	}
	return nil
}

// linkWalk returns a walk that has its own descriptor, and so can outlast the export.
func (fs *fileSystem) linkWalk(e *export) writeback.LinkWalk {
	root, err := e.openBeneath("")
	if err != nil {
		return func(func(string)) {} // the next search tries again
	}
	return func(note func(link string)) {
		defer closeFD(root)
		credentials.Search(fs.dirOpener(e, root), "", maxLinkSearch, func(file string, kind os.FileMode) {
			if kind == os.ModeSymlink {
				note(file)
			}
		})
	}
}
