package template

import (
	"errors"
	"os"
	"time"

	"github.com/agentvm/agentvm/runtime/memfile"
)

// Part is one of a template's files.
type Part struct {
	File *os.File
	// Common is set on at most one part. Those who use it at the same time get one
	// frozen file between them, where each gets its own copy of the others.
	Common bool
}

// CloseParts closes their files.
func CloseParts(parts []Part) {
	for _, p := range parts {
		p.File.Close()
	}
}

// Template is one user's hold on a template.
type Template struct {
	// Parts have their sizes at once, and their contents after Fill.
	Parts []Part

	store   Store
	key     Key
	file    *os.File
	entries []entry
	// borrowed is set if the common part is another user's, and so full.
	borrowed bool
	offer    *offer
}

func (s Store) open(key Key) (_ *Template, err error) {
	t := &Template{store: s, key: key}
	if t.file, err = os.Open(s.path(key, templateSuffix)); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			t.Close()
		}
	}()
	if t.entries, err = readIndex(t.file); err != nil {
		return nil, err
	}
	for _, e := range t.entries {
		part := Part{Common: e.Common}
		if e.Common {
			part.File = t.borrow(e)
			t.borrowed = part.File != nil
		}
		if part.File == nil {
			if part.File, err = memfile.Sized(e.Label, e.Size); err != nil {
				return nil, err
			}
		}
		t.Parts = append(t.Parts, part)
	}
	_ = os.Chtimes(t.file.Name(), time.Time{}, time.Now()) // only tells which to keep
	return t, nil
}

// Fill gives the parts their contents, and checks them.
func (t *Template) Fill() error {
	for i, e := range t.entries {
		file := t.Parts[i].File
		if !e.Common || !t.borrowed {
			if err := e.copyOut(file, t.file); err != nil {
				return err
			}
		}
		if e.Common && !t.borrowed {
			if err := memfile.Freeze(file); err != nil {
				return err
			}
		}
		if e.Common {
			t.offer = t.lend(e, file)
		}
	}
	return nil
}

// Discard removes a template that did not work, unless it has been made again since.
func (t *Template) Discard() error {
	opened, err := t.file.Stat()
	current, currentErr := os.Stat(t.file.Name())
	if err != nil || currentErr != nil || !os.SameFile(opened, current) {
		return err
	}
	if err := os.Remove(t.file.Name()); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// Close closes the parts, and stops lending the common one. It does nothing to nil.
func (t *Template) Close() {
	if t != nil {
		t.offer.close()
		CloseParts(t.Parts)
		t.file.Close()
	}
}
