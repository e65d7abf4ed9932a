package gitstore

import (
	"errors"
	"io"
	"math"
	"strconv"
	"strings"
)

// looseHeader reads "TYPE SIZE\0", in the one spelling that git writes.
func looseHeader(z *inflater) (Type, int64, error) {
	if err := z.begin(); err != nil {
		return 0, 0, err
	}
	var header [32]byte
	for i := range header {
		if _, err := io.ReadFull(z.stream, header[i:i+1]); err != nil {
			return 0, 0, err
		} else if header[i] != 0 {
			continue
		}
		name, digits, _ := strings.Cut(string(header[:i]), " ")
		size, err := strconv.ParseInt(digits, 10, 64)
		if kind, ok := parseType(name); ok && err == nil && size >= 0 && strconv.FormatInt(size, 10) == digits {
			return kind, size, nil
		}
		break
	}
	return 0, 0, errors.New("a loose object has a malformed header")
}

func readLoose(file *io.SectionReader, limit int64, work *budget) (object, error) {
	z := newInflater(file, 0, work)
	defer z.release()
	kind, size, err := looseHeader(z)
	if err != nil {
		return object{}, err
	}
	data, err := z.readRest(size, limit)
	return object{kind, data}, err
}

// VerifyLoose checks that a file is the loose object with an id, and nothing more. It takes constant memory.
func VerifyLoose(file *io.SectionReader, id ID) error {
	if err := checkHashSize(len(id)); err != nil {
		return err
	}
	work := budget(math.MaxInt64 - 1) // deflate bounds it by the file's size
	z := newInflater(file, 0, &work)
	defer z.release()
	// Go ignores a smaller window than the stream needs, and git would find the object damaged.
	const fullWindow = 0x78
	if first, err := z.Peek(1); err != nil || first[0] != fullWindow {
		return errors.New("a loose object is not compressed as git does it")
	}
	kind, size, err := looseHeader(z)
	if err != nil {
		return err
	}
	sum := objectHash(kind, len(id), size)
	if err := z.copyRest(sum, size); err != nil {
		return err
	}
	if z.offset() != file.Size() {
		return errors.New("a loose object has bytes after its end")
	}
	return checkSum(sum, id)
}
