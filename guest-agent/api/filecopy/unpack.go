package filecopy

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/atomicfile"
)

// Target says where a copy goes, and how.
type Target struct {
	// Dir is the descriptor of a directory, and Name the copy's in it, or "." to fill it.
	Dir  int
	Name string
	// OnlyDirectory refuses the copy of anything else.
	OnlyDirectory bool
	// Owner, if set, gets what is made.
	Owner *Owner
	// Limit, if set, is the most that is taken.
	Limit *Amount
	// Strays, if set, hears of the links that lead out of the copy, which are then left out.
	// A later copy to the same place would be steered by one.
	Strays func(file string)
}

// Owner is a user and a group.
type Owner struct{ UID, GID int }

// Amount is the size of a copy. Files counts directories and links too.
type Amount struct{ Files, Bytes int64 }

// ErrTooManyBytes is the error of a copy that passes its limit of bytes.
var ErrTooManyBytes = errors.New("the copy is too large")

// maxHeaderBytes is more than an entry with the longest name and link takes.
const maxHeaderBytes = 4 * unix.PathMax

// Unpack trusts nothing in r. It writes only at and below the target, merges
// directories, and replaces other files. What came before an error stays.
func Unpack(r io.Reader, to Target) error {
	var total Amount
	allowance := &io.LimitedReader{R: r}
	for in := tar.NewReader(allowance); ; {
		allowance.N = maxHeaderBytes
		header, err := in.Next()
		if errors.Is(err, io.EOF) && total.Files > 0 && allowance.N > 0 {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read the stream: %w", err)
		}
		if err := to.admit(header, total); err != nil {
			return at(header.Name, err)
		}
		total.Files, total.Bytes, allowance.N = total.Files+1, total.Bytes+header.Size, header.Size
		if to.Strays != nil && header.Typeflag == tar.TypeSymlink && leadsOut(header.Name, header.Linkname) {
			to.Strays(header.Name)
		} else if err := to.put(header, in); err != nil {
			return at(header.Name, err)
		}
	}
}

func (to Target) admit(h *tar.Header, before Amount) error {
	top := before.Files == 0
	switch {
	case top != (h.Name == ".") || !filepath.IsLocal(h.Name) || path.Clean(h.Name) != h.Name:
		return errors.New("the name is not one in the copied tree")
	case h.Typeflag != tar.TypeDir && h.Typeflag != tar.TypeReg && h.Typeflag != tar.TypeSymlink:
		return errSpecial
	case top && h.Typeflag != tar.TypeDir && (to.OnlyDirectory || to.Name == "."):
		return errors.New("the source is no directory, and the destination names one")
	case top && h.Typeflag == tar.TypeSymlink && to.Strays != nil:
		return fmt.Errorf("it is a link to %q; copy that instead", h.Linkname)
	case h.Size < 0 || to.Limit != nil && h.Size > to.Limit.Bytes-before.Bytes:
		return ErrTooManyBytes
	case to.Limit != nil && before.Files == to.Limit.Files:
		return fmt.Errorf("the copy has more than %d files", before.Files)
	}
	return nil
}

// leadsOut allows .. only at the start of a link's target, where no other link comes before it.
func leadsOut(link, target string) bool {
	up, down := strings.Count(link, "/"), false
	for name := range strings.SplitSeq(target, "/") {
		if name != ".." {
			down = down || name != "."
		} else if up--; up < 0 || down {
			return true
		}
	}
	return path.IsAbs(target)
}

func (to Target) put(h *tar.Header, contents io.Reader) error {
	file := path.Join(to.Name, h.Name)
	dir, err := openBelow(to.Dir, path.Dir(file), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	name, mode := path.Base(file), uint32(h.Mode&0o777)
	if h.Typeflag == tar.TypeDir {
		return to.putDir(dir, name, mode)
	}
	if isMounted(dir, name) {
		if h.Typeflag != tar.TypeReg {
			return unix.EBUSY
		}
		return overwrite(dir, name, contents)
	}
	// What has the name may be a link of either kind, and must outlast a copy that fails.
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Sec: h.ModTime.Unix()}}
	if h.Typeflag == tar.TypeReg {
		return to.putFile(dir, name, mode, times, contents)
	}
	var attributesErr error
	err = atomicfile.SymlinkAt(h.Linkname, dir, name, func(dir int, draft string) {
		attributesErr = errors.Join(unix.UtimesNanoAt(dir, draft, times, unix.AT_SYMLINK_NOFOLLOW), to.own(dir, draft)) // independent: times and owner
	})
	return cmp.Or(err, attributesErr)
}

func (to Target) putFile(dir int, name string, mode uint32, times []unix.Timespec, contents io.Reader) error {
	f, err := atomicfile.CreateWithUmask(dir, name, fs.FileMode(mode))
	if err != nil {
		return err
	}
	defer f.Close()
	f.SkipSync() // as cp does
	if _, err := io.Copy(f, contents); err != nil {
		return err
	}
	if err := unix.UtimesNanoAt(int(f.Fd()), "", times, unix.AT_EMPTY_PATH); err != nil {
		return err
	}
	if err := to.own(int(f.Fd()), ""); err != nil {
		return err
	}
	return f.Commit()
}

// isMounted finds a file that is a volume by itself. From outside the container's
// mount namespace, unlinking it would succeed, and take the mount away.
func isMounted(dir int, name string) bool {
	var st unix.Statx_t
	return unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW, 0, &st) == nil && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// putDir leaves a directory that exists as it is. A new one is always open to its owner.
func (to Target) putDir(dir int, name string, mode uint32) error {
	var st unix.Stat_t
	if unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
		if st.Mode&unix.S_IFMT != unix.S_IFDIR {
			return errors.New("a directory cannot replace a file or a link")
		}
		return nil
	}
	if err := unix.Mkdirat(dir, name, mode|0o700); err != nil {
		return err
	}
	return to.own(dir, name)
}

func overwrite(dir int, name string, contents io.Reader) error {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), name)
	// It is cut only afterwards, since a mounted file can be its own source.
	size, err := io.Copy(f, contents)
	if err == nil {
		err = f.Truncate(size)
	}
	return errors.Join(err, f.Close())
}

func (to Target) own(dir int, name string) error {
	if to.Owner == nil {
		return nil
	}
	return unix.Fchownat(dir, name, to.Owner.UID, to.Owner.GID, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
}
