package template

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agentvm/agentvm/runtime/memfile"
)

// Part is one of a template's files.
type Part struct {
	File *os.File
	// Common has those who use the template at the same time get one frozen file
	// between them, and not a copy each.
	Common bool

	// borrowed is set if a common part is another user's, and so full.
	borrowed bool
	offer    *offer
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
			part.borrowed = part.File != nil
		}
		if part.File == nil {
			if part.File, err = memfile.Sized(e.Label, e.Size); err != nil {
				return nil, err
			}
		}
		if e.Common {
			// At once, so that those who start at the same moment wait for this one.
			part.offer = t.offer(e)
		}
		t.Parts = append(t.Parts, part)
	}
	_ = os.Chtimes(t.file.Name(), time.Time{}, time.Now()) // only tells which to keep
	return t, nil
}

// Fill gives the parts their contents, and checks them.
func (t *Template) Fill() error {
	var parts errgroup.Group
	for i, e := range t.entries {
		parts.Go(func() error { return t.fill(e, &t.Parts[i]) })
	}
	return parts.Wait()
}

func (t *Template) fill(e entry, p *Part) error {
	if !e.Common {
		return e.copyOut(p.File, t.file)
	}
	if !p.borrowed {
		if err := e.copyOut(p.File, t.file); err != nil {
			return err
		}
		if err := memfile.Freeze(p.File); err != nil {
			return err
		}
	}
	p.offer.lend(p.File)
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

// Close closes the parts, and stops lending the common ones. It does nothing to nil.
func (t *Template) Close() {
	if t != nil {
		for _, p := range t.Parts {
			p.offer.close()
		}
		// Freeing a guest's memory takes a while, for which nobody need wait.
		go CloseParts(t.Parts)
		t.file.Close()
	}
}
