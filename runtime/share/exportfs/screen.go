package exportfs

import (
	"errors"
	"os"
	"path"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/paths"
	"github.com/agentvm/agentvm/runtime/share/credentials"
	"github.com/agentvm/agentvm/runtime/share/held"
)

// This file keeps the host's credentials out of what the guest reads, and screenwrite.go keeps them safe from what it writes.
// A file whose name has a rule is read into the server's memory and judged there at each request, and the guest is
// answered from that copy. A held file is never judged, since it holds only what the guest wrote or was shown.

// screener is the state of an export that hides credentials.
type screener struct {
	*credentials.Volume
	// marks are those of the files on a file system without extended attributes. They last as long as the sandbox.
	marks *lru.Cache[inode, credentials.Marks]
	// large saves reading a large file again for each part of it.
	large *lru.Cache[version, credentials.View]
}

// version is a file as it is at one moment.
type version struct {
	identity
	stamp
	path string
}

const (
	maxRememberedMarks = 1024
	largeFile          = 256 << 10
	maxLargeFiles      = 4
	// hugeFile is the size past which a file takes the place of all the others.
	hugeFile = 4 << 20
)

func (fs *fileSystem) newScreener(e *export) *screener {
	if !e.HideCredentials {
		return &screener{}
	}
	// These fail only for a size below 1.
	marks, _ := lru.New[inode, credentials.Marks](maxRememberedMarks)
	large, _ := lru.New[version, credentials.View](maxLargeFiles)
	return &screener{Volume: fs.links.known.NewVolume(hostView{fs}, e.HostPath, e.Destination, e.Reveal), marks: marks, large: large}
}

// Open implements [credentials.Host].
func (v hostView) Open(file string) (opened *os.File, err error) {
	err = unix.ENOENT
	v.with(file, func(fd int) {
		if st, statErr := statFD(fd); statErr == nil && isRegular(&st) {
			opened, err = os.Open(paths.OfFD(fd))
		}
	})
	return opened, err
}

// OpenDir implements [credentials.Host].
func (v hostView) OpenDir(dir string) (*os.File, error) {
	if e, inside := v.find(dir); e != nil {
		return openDirBeneath(e.root.fd, inside)
	}
	return nil, unix.ENOENT
}

func isRegular(st *unix.Statx_t) bool { return st.Mode&unix.S_IFMT == unix.S_IFREG }

// screen judges the host's file at one path. The zero value, for a path without a rule, hides nothing.
type screen struct {
	*rules
	file string
	rule credentials.Rule
}

func isDraft(file string) bool {
	return strings.HasPrefix(strings.ToLower(path.Base(file)), held.DraftPrefix)
}

func (r *rules) screenAt(file string) screen {
	if r == nil || !r.export.HideCredentials {
		return screen{}
	}
	if isDraft(file) {
		return screen{r, file, credentials.Sealed} // it is about to replace a file, and has the real values
	}
	if rule := r.export.screener.Rule(file); !rule.IsZero() {
		return screen{r, file, rule}
	}
	return screen{}
}

func (s spot) screen() screen { return s.screenAt(s.path) }

// screen returns that of the path that a node has now.
func (n *node) screen(fd int) (screen, error) {
	if !n.export.HideCredentials || n.held || n.kind != unix.S_IFREG {
		return screen{}, nil
	}
	at, err := n.export.locate(n, fd)
	return n.export.rules.Load().screenAt(at.path), err
}

// currentScreen returns that for a read or a write. That is the one that the file was opened with, unless
// the host has since given it a name such as .env, or a link has come to lead to it.
func (h *handle) currentScreen() screen {
	judge := h.screen
	if judge.rule.IsGuarded() || !h.node.export.HideCredentials {
		return judge
	}
	if conn, err := h.file.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { // a handle that is closed is not used
			if now, err := h.node.screen(int(fd)); err == nil && now.rule.IsGuarded() {
				judge = now
			}
		})
	}
	return judge
}

// readText returns up to limit bytes. It opens the file again if the descriptor is not for reading.
func readText(fd int, limit int64) (string, error) {
	data := make([]byte, limit)
	n, err := unix.Pread(fd, data, 0)
	if errors.Is(err, unix.EBADF) {
		if fd, err = unix.Open(paths.OfFD(fd), unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
			return "", err
		}
		defer closeFD(fd)
		n, err = unix.Pread(fd, data, 0)
	}
	for more := n; err == nil && more > 0 && n < len(data); n += more {
		more, err = unix.Pread(fd, data[n:], int64(n))
	}
	if err != nil {
		return "", err
	}
	return string(data[:n]), nil
}

func (s screen) fits(st *unix.Statx_t) bool { return int64(st.Size) <= s.rule.MaxSize }

// load judges a regular file. The view has its text if it fits.
func (s screen) load(fd int, st *unix.Statx_t) (credentials.View, error) {
	if !s.fits(st) {
		if !s.rule.IsGuarded() {
			return credentials.Oversized(s.rule, ""), nil
		}
		head, err := readText(fd, credentials.SniffBytes)
		return credentials.Oversized(s.rule, head), err
	}
	x, key := s.export.screener, version{identityOf(st), stampOf(st), s.file}
	if st.Size > largeFile {
		s.fs.loading.Lock()
		defer s.fs.loading.Unlock()
	}
	if view, ok := x.large.Get(key); ok {
		return view, nil
	}
	text, err := readText(fd, int64(st.Size))
	if err != nil {
		return credentials.View{}, err
	}
	view := x.View(s.file, s.rule, text, func() credentials.Marks { return x.marksOf(fd, st) })
	if st.Size > largeFile && isSettled(st) {
		if st.Size > hugeFile {
			x.large.Purge()
		}
		x.large.Add(key, view)
	}
	return view, nil
}

// inspect is load for a file of any type, when only what it hides matters.
func (s screen) inspect(fd int) credentials.View {
	if s.rule.IsZero() {
		return credentials.View{}
	}
	st, err := statFD(fd)
	if err == nil && (!isRegular(&st) || int64(st.Size) < s.rule.MinSize) {
		return credentials.View{}
	}
	var view credentials.View
	if err == nil {
		view, err = s.load(fd, &st)
	}
	if err != nil && s.rule.IsGuarded() {
		view.Denied = "not readable on the host, and so cannot be searched for credentials"
	}
	return view
}

// inspectAt is inspect for a name, which need not exist.
func (s screen) inspectAt(dir int, name string) credentials.View {
	if s.rule.IsZero() {
		return credentials.View{}
	}
	fd, _, err := openChild(dir, name)
	if isAbsent(err) {
		return credentials.View{}
	}
	if err == nil {
		defer closeFD(fd)
	}
	return s.inspect(fd)
}

// onHost judges the host's file at the spot, whatever the guest has in its place.
func (s spot) onHost() credentials.View { return s.screen().inspectAt(s.dir, s.name) }

func (x *screener) marksOf(fd int, st *unix.Statx_t) credentials.Marks {
	marks := make(credentials.Marks, credentials.MaxMarksBytes)
	if n, err := unix.Getxattr(paths.OfFD(fd), credentials.MarksAttribute, marks); err == nil {
		return marks[:n]
	}
	marks, _ = x.marks.Get(inode{deviceOf(st), st.Ino})
	return marks
}

func (x *screener) setMarks(fd int, marks credentials.Marks) {
	if len(marks) == 0 || unix.Setxattr(paths.OfFD(fd), credentials.MarksAttribute, marks, 0) == nil {
		return
	}
	if st, err := statFD(fd); err == nil {
		x.marks.Add(inode{deviceOf(&st), st.Ino}, marks)
	}
}

// noteHidden puts a file on record, with the names of its hidden values.
func (s screen) noteHidden(view credentials.View) {
	if view.Hides() && !isDraft(s.file) {
		s.fs.report(s.export, s.file, audit.Decision{
			Verdict: audit.Hidden, Request: "read", Rule: policy.KeyHideCredentials.Path, Reason: view.Denied, Secret: strings.Join(view.Names(), ","),
		})
	}
}

// check refuses any use of a file that is denied.
func (s screen) check(verb string, view credentials.View) error {
	if view.Denied == "" {
		return nil
	}
	s.noteHidden(view)
	return s.refuse(unix.EACCES, verb, s.file, policy.KeyHideCredentials.Path, "the file is "+view.Denied)
}

// admitRead is for a file that is being opened.
func (s screen) admitRead(fd int) error {
	view := s.inspect(fd)
	if view.Denied == "" {
		s.noteHidden(view)
	}
	return s.check("read", view)
}

// isUnlisted reports whether a name in a directory is that of a denied file.
func (r *rules) isUnlisted(dir int, name, file string) bool {
	s := r.screenAt(file)
	view := s.inspectAt(dir, name)
	if view.Denied == "" || r.export.held.State(file) == held.Written {
		return false
	}
	s.noteHidden(view)
	return true
}

// resize gives a file's attributes the size of what the guest reads.
func (s screen) resize(fd int, st *unix.Statx_t) {
	if !s.rule.Format.IsMasked() || !isRegular(st) {
		return
	}
	if view := s.inspect(fd); view.Hides() && view.Denied == "" {
		st.Size = uint64(len(view.Text))
	}
}

// stat returns a node's attributes, with the size of what the guest reads.
func (n *node) stat(fd int) (unix.Statx_t, error) {
	st, err := statFD(fd)
	if err == nil && n.masked.Load() {
		s, _ := n.screen(fd) // a file that has left the export cannot be opened
		s.resize(fd, &st)
	}
	return st, err
}

// read answers from the view, so that the host's bytes reach the guest's pages only if they are too many to be a credential.
func (s screen) read(fd int, pages [][]byte, offset int64) (n int, err error) {
	st, err := statFD(fd)
	if err != nil {
		return 0, err
	}
	view, err := s.load(fd, &st)
	if err == nil {
		err = s.check("read", view)
	}
	switch {
	case err != nil:
		return 0, err
	case !s.fits(&st):
		return unix.Preadv(fd, pages, offset)
	case offset < 0:
		return 0, unix.EINVAL
	}
	rest := view.Text[min(offset, int64(len(view.Text))):]
	for _, page := range pages {
		n += copy(page, rest[n:])
	}
	return n, nil
}

// seek treats a masked file as one without holes.
func (s screen) seek(fd int, in *fuse.LseekIn) (uint64, error) {
	st, err := statFD(fd)
	switch s.resize(fd, &st); {
	case err != nil:
		return 0, err
	case in.Offset >= st.Size:
		return 0, unix.ENXIO
	case in.Whence == unix.SEEK_DATA:
		return in.Offset, nil
	}
	return st.Size, nil
}
