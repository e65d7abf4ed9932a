package exportfs

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// Rules are the policy's patterns for one export, as paths of the container that has it at its Destination.
type Rules struct {
	Deny, Protect, Hold []string
	// With NoExec, only what Execute covers may be run.
	NoExec  bool
	Execute []string
}

// rules are those of an export that has any, or holds changes.
type rules struct {
	fs                     *fileSystem
	export                 *export
	deny, protect, execute *policy.PathSet
	noExec                 bool
	// guard is nil if no change is held.
	guard *writeback.Guard

	mu sync.Mutex
	// linked holds the path of each denied or protected file that has other names, as of linkedAt.
	linked    map[identity]string
	linkedAt  time.Time
	linkedErr error
}

func (fs *fileSystem) setRules(e *export, given Rules) {
	r := &rules{
		fs: fs, export: e, noExec: given.NoExec,
		deny: fs.throughLinks(e, given.Deny), protect: fs.throughLinks(e, given.Protect), execute: policy.PathSetOf(given.Execute),
	}
	if e.held != nil && !e.ReadOnly {
		r.guard = writeback.New(hostView{fs}, e.HostPath, e.Destination, e.Protections, given.Hold)
		r.guard.SearchLinksWith(func() writeback.LinkWalk { return fs.linkWalk(e) })
		if e.HideCredentials {
			r.guard.HideCredentials(hostView{fs}, e.IsCheckout)
		}
	}
	if e.held == nil && len(given.Deny)+len(given.Protect) == 0 && !given.NoExec && !e.HideCredentials && e.journal == nil {
		r = nil
	}
	e.rules.Store(r)
	fs.indexViews.forget()
}

// throughLinks adds to patterns the places in the export that the host's links on their fixed parts lead to.
func (fs *fileSystem) throughLinks(e *export, patterns []string) *policy.PathSet {
	all := slices.Clone(patterns)
	for _, text := range patterns {
		pattern, _ := policy.ParsePattern(text) // it has been checked
		if e.HostPath == "" || !policy.Within(e.Destination, pattern.Fixed()) {
			continue
		}
		named := e.HostPath + strings.TrimPrefix(pattern.Fixed(), e.Destination)
		if target := writeback.Resolve(hostView{fs}, named); target != named && policy.Within(e.HostPath, target) {
			for _, p := range pattern.Through(e.Destination, pattern.Fixed(), e.Destination+strings.TrimPrefix(target, e.HostPath)) {
				all = append(all, p.String())
			}
		}
	}
	return policy.PathSetOf(all)
}

func (r *rules) find(set *policy.PathSet, file string) (pattern string, ok bool) {
	if set.IsEmpty() {
		return "", false
	}
	s, ok := set.Find(cmp.Or(r.export.Destination, "/"), r.export.Destination+file)
	return s.Value, ok
}

func (r *rules) isDenied(file string) bool {
	_, denied := r.find(r.deny, file)
	return denied
}

// refuse puts a refusal on record, and returns its error.
func (r *rules) refuse(errno unix.Errno, verb, file, rule, reason string) error {
	r.fs.report(r.export, file, audit.Decision{Verdict: audit.Blocked, Request: verb, Rule: rule, Reason: reason})
	return errno
}

func (r *rules) checkRead(verb, file string) error {
	if pattern, ok := r.find(r.deny, file); ok {
		return r.refuse(unix.EACCES, verb, file, pattern, "denied by "+pattern)
	}
	return nil
}

// maxChangedPath leaves room for the names that a guard looks for beside a file.
const maxChangedPath = 3000

func (r *rules) checkChange(verb, file string) error {
	if len(file) > maxChangedPath {
		return unix.ENAMETOOLONG
	}
	if err := r.checkRead(verb, file); err != nil {
		return err
	}
	if pattern, ok := r.find(r.protect, file); ok {
		return r.refuse(unix.EPERM, verb, file, pattern, "protected by "+pattern)
	}
	if isDraft(file) {
		return unix.EPERM
	}
	return nil
}

// checkNew is for a file of some kind that is to appear at a path. A link in the place of a
// directory above a pattern would lead the host to files that the pattern does not cover.
func (r *rules) checkNew(verb, file string, kind uint16) error {
	for _, set := range []*policy.PathSet{r.deny, r.protect} {
		if kind != unix.S_IFLNK || set.IsEmpty() {
			continue
		}
		if s, ok := set.Ahead(cmp.Or(r.export.Destination, "/"), r.export.Destination+file); ok {
			return r.refuse(unix.EPERM, verb, file, s.Value, "a link there would lead round "+s.Value)
		}
	}
	return r.checkChange(verb, file)
}

// checkNode applies a check to a node's path, and to any other name of its that a pattern covers.
func (r *rules) checkNode(n *node, fd int, verb string, check func(verb, file string) error) (at where, err error) {
	if at, err = r.export.locate(n, fd); err != nil {
		return at, err
	}
	hasPatterns := !r.deny.IsEmpty() || !r.protect.IsEmpty()
	if err := check(verb, at.path); err != nil || n.kind != unix.S_IFREG || !hasPatterns && !at.unlinked {
		return at, err
	}
	st, err := statFD(fd)
	switch {
	case err != nil:
		return at, err
	case at.unlinked && st.Nlink > 0 && !r.fs.nodes.isWritten(n):
		return at, unix.ESTALE // it must be judged by a name that it has now
	case st.Nlink < 2 || !hasPatterns || n == r.export.root: // an export of one file holds no other name
		return at, nil
	}
	other, err := r.coveredName(n.identity)
	if other != "" {
		return at, check(verb, other)
	} else if err != nil {
		return at, r.refuse(unix.EACCES, verb, at.path, "", "its other names cannot all be found: "+err.Error())
	}
	return at, nil
}

// linkedLife is how long a hard link that the host makes can go unseen. Finding them takes a walk of the export.
const linkedLife = time.Minute

func (r *rules) coveredName(id identity) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.linkedAt) > linkedLife {
		r.linked = map[identity]string{}
		r.linkedErr = walk(r.export.root.fd, "", func(file string, _ int, _ string, st *unix.Statx_t) error {
			_, protected := r.find(r.protect, file)
			if isFile := st.Mode&unix.S_IFMT == unix.S_IFREG; isFile && st.Nlink > 1 && (r.isDenied(file) || protected && r.linked[identityOf(st)] == "") {
				r.linked[identityOf(st)] = file
			}
			return nil
		})
		r.linkedAt = time.Now()
	}
	return r.linked[id], r.linkedErr
}

// checkMove refuses to rename a directory if that takes anything in it into a pattern, or out of one.
func (r *rules) checkMove(from, to spot) error {
	volume := cmp.Or(r.export.Destination, "/")
	for _, set := range []*policy.PathSet{r.deny, r.protect} {
		if set.IsEmpty() || set.Alike(volume, r.export.Destination+from.path, r.export.Destination+to.path) {
			continue
		}
		if err := from.walk(func(file string, _ int, _ string, st *unix.Statx_t) error {
			before, _ := r.find(set, from.path+file)
			after, _ := r.find(set, to.path+file)
			if ahead, ok := set.Ahead(volume, r.export.Destination+to.path+file); ok && after == "" && st.Mode&unix.S_IFMT == unix.S_IFLNK {
				after = ahead.Value
			}
			if pattern := cmp.Or(before, after); before != after {
				return r.refuse(unix.EPERM, "rename", from.path, pattern, "that would move a file into or out of "+pattern)
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// checkRead fails for a node that is denied.
func (n *node) checkRead(fd int) error {
	r := n.export.rules.Load()
	if r == nil || r.deny.IsEmpty() {
		return nil
	}
	_, err := r.checkNode(n, fd, "read", r.checkRead)
	return err
}

// checkExecute fails for a program that may not be run.
func (n *node) checkExecute(fd int) error {
	r := n.export.rules.Load()
	if r == nil || !r.noExec {
		return nil
	}
	at, err := n.export.locate(n, fd)
	if _, ok := r.find(r.execute, at.path); err == nil && !ok {
		return r.refuse(unix.EACCES, "execute", at.path, "", "filesystem.execute does not list it")
	}
	return err
}

// report takes a path in the export.
func (fs *fileSystem) report(e *export, file string, d audit.Decision) {
	d.Protocol, d.Destination = audit.File, cmp.Or(e.Destination+file, "/")
	fs.reporter.Report(d)
}

func isAbsent(err error) bool { return errors.Is(err, unix.ENOENT) }
