package held

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// noteVersion is that of a note's format.
const noteVersion = 1

var errDamagedNote = errors.New("its note is damaged; the next sandbox on the project writes it again")

// Note is what the file server knows of a held ref, index or other file of a repository's state.
// With it, a review need not read the commits that the guest wrote.
type Note struct {
	Version int `json:"version"`
	// Name and Private are those of [writeback.State]. A config's note has only a base.
	Name    string `json:"name"`
	Private bool   `json:"private,omitempty"`
	// Base is what [writeback.Bases] had for the host's file when the change was first held.
	Base string `json:"base"`
	// Sum is that of the held contents that Report is about. It is empty until there is a report.
	Sum    string           `json:"sum,omitempty"`
	Report writeback.Report `json:"report"`
}

// Sum returns a digest of a held file's contents, for a note.
func Sum(contents io.Reader) (string, error) {
	hash := sha256.New()
	_, err := io.Copy(hash, contents)
	return hex.EncodeToString(hash.Sum(nil)), err
}

// Repository returns the common git directory of the file that the note is about.
func (n Note) Repository(file string) string {
	if dir, ok := strings.CutSuffix(file, "/"+n.Name); ok {
		return dir
	}
	return "" // it is above the volume
}

// HasNote reports whether a file has one, readable or not.
func (t *Tree) HasNote(file string) bool { return t.has(marked(file, noteMark), 0) }

// Note returns a file's.
func (t *Tree) Note(file string) (n Note, err error) {
	v, err := readVersion(t.dir, marked(file, noteMark))
	if err != nil {
		return n, err
	}
	if err := json.Unmarshal([]byte(v.Data), &n); n.Version > noteVersion {
		return n, fmt.Errorf("its note has the format %d, of a newer agentvm", n.Version)
	} else if err != nil || n.Version != noteVersion {
		return Note{}, errDamagedNote
	}
	return n, nil
}

// NoteSize returns the room that a file's note takes.
func (t *Tree) NoteSize(file string) int64 {
	var st unix.Statx_t
	_ = unix.Statx(t.FD(), marked(file, noteMark), unix.AT_SYMLINK_NOFOLLOW, unix.STATX_SIZE, &st) // a missing one takes none
	return int64(st.Size)
}

// Encode returns what [Tree.SetNote] takes.
func (n Note) Encode() []byte {
	n.Version = noteVersion
	data, _ := json.Marshal(n) // it has only text and numbers
	return data
}

// SetNote replaces a file's note in one step. It is not synced, since the file server can write it again.
func (t *Tree) SetNote(file string, encoded []byte) error {
	var top unix.Statx_t
	if err := unix.Statx(t.FD(), ".", 0, unix.STATX_UID|unix.STATX_GID, &top); err != nil {
		return err
	}
	draft := marked(file, draftMark)
	fd, err := unix.Openat(t.FD(), draft, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	note := os.NewFile(uintptr(fd), draft)
	defer note.Close()
	if _, err := note.Write(encoded); err != nil {
		return err
	}
	if err := unix.Fchownat(fd, "", int(top.Uid), int(top.Gid), unix.AT_EMPTY_PATH); err != nil {
		return err
	}
	return unix.Renameat2(t.FD(), draft, t.FD(), marked(file, noteMark), 0)
}
