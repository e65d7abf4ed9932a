package gitstore

import (
	"crypto"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"strconv"
	"strings"

	githash "github.com/go-git/go-git/v6/plumbing/hash"
)

// The sizes of object ids.
const (
	SHA1Size   = 20
	SHA256Size = 32
)

// ID is an object's binary id. The empty string is none.
type ID string

// ParseID takes a whole id of either size, in hex of either case.
func ParseID(text string) (ID, bool) {
	if len(text) != 2*SHA1Size && len(text) != 2*SHA256Size {
		return "", false
	}
	id, err := hex.DecodeString(text)
	if err != nil {
		return "", false
	}
	return ID(id), true
}

// String returns the id in hex.
func (id ID) String() string { return hex.EncodeToString([]byte(id)) }

// IsZero reports whether the id is empty or all zero, which is how git writes none.
func (id ID) IsZero() bool { return strings.Trim(string(id), "\x00") == "" }

// Type is an object's type, by its number in a pack.
type Type uint8

// The types.
const (
	CommitType Type = iota + 1
	TreeType
	BlobType
	TagType
)

var typeNames = [...]string{CommitType: "commit", TreeType: "tree", BlobType: "blob", TagType: "tag"}

func (t Type) isValid() bool { return t >= CommitType && t <= TagType }

// String returns git's name for the type.
func (t Type) String() string {
	if !t.isValid() {
		return "unknown"
	}
	return typeNames[t]
}

func parseType(name string) (Type, bool) {
	for t := CommitType; t <= TagType; t++ {
		if typeNames[t] == name {
			return t, true
		}
	}
	return 0, false
}

func checkHashSize(hashSize int) error {
	if hashSize != SHA1Size && hashSize != SHA256Size {
		return fmt.Errorf("git has no hash of %d bytes", hashSize)
	}
	return nil
}

// objectHash has taken an object's header. Its SHA-1 detects collision attacks, as git's does, and then gives another id.
func objectHash(t Type, hashSize int, size int64) hash.Hash {
	algorithm := crypto.SHA1
	if hashSize == SHA256Size {
		algorithm = crypto.SHA256
	}
	sum := githash.New(algorithm)
	sum.Write([]byte(t.String() + " " + strconv.FormatInt(size, 10) + "\x00"))
	return sum
}

// Hash returns the id of an object whose contents are the next size bytes of r.
func Hash(t Type, hashSize int, size int64, r io.Reader) (ID, error) {
	if err := checkHashSize(hashSize); err != nil {
		return "", err
	}
	sum := objectHash(t, hashSize, size)
	if _, err := io.CopyN(sum, r, size); err != nil {
		return "", err
	}
	return ID(sum.Sum(nil)), nil
}

// object is an object's type and contents.
type object struct {
	kind Type
	data []byte
}

func (o object) check(id ID) error {
	sum := objectHash(o.kind, len(id), int64(len(o.data)))
	sum.Write(o.data)
	return checkSum(sum, id)
}

func checkSum(sum hash.Hash, id ID) error {
	if ID(sum.Sum(nil)) != id {
		return fmt.Errorf("the contents of object %s do not match its id", id)
	}
	return nil
}
