package approval

import (
	"slices"
	"time"
)

// Subject is what the project files at one path say now.
type Subject struct {
	Path                 string
	Grants, Restrictions []Item
}

// Change is how a subject would widen a sandbox beyond what was approved.
type Change struct {
	Path string `json:"path"`
	// Gained are new grants, and Lost the restrictions that have gone.
	Gained []Item `json:"gained,omitempty"`
	Lost   []Item `json:"lost,omitempty"`
}

// Changes returns those of the subjects that have any.
func (s Store) Changes(subjects []Subject) ([]Change, error) {
	var changes []Change
	for _, subject := range subjects {
		r, err := s.Load(subject.Path)
		if err != nil {
			return nil, err
		}
		c := Change{Path: subject.Path}
		approved, current := newSet(r.Grants), newSet(slices.Concat(subject.Grants, subject.Restrictions))
		for _, item := range subject.Grants {
			if !approved.grants(item) {
				c.Gained = append(c.Gained, item)
			}
		}
		gained := newSet(c.Gained)
		for _, item := range r.Restrictions {
			if _, shown := gained.amounts[item.ID]; !shown && !current.keeps(item) {
				c.Lost = append(c.Lost, item)
			}
		}
		if len(c.Gained)+len(c.Lost) > 0 {
			changes = append(changes, c)
		}
	}
	return changes, nil
}

// Accept records a subject as in force, and with approved as approved just now.
// A grant that has left the files is forgotten, so that an agent cannot put it back.
func (s Store) Accept(subject Subject, approved bool) error {
	return s.Update(subject.Path, func(r *Record) {
		before, now, grants := newSet(r.Grants), newSet(subject.Grants), slices.Clone(subject.Grants)
		for i := range grants {
			grants[i].coveredBy = "" // it is not stored, so every run would find the record changed
		}
		for _, item := range subject.Restrictions {
			// Under other flags, a number that restricts here is a grant.
			if _, listed := now.amounts[item.ID]; item.Amount > 0 && !listed && before.grants(item) {
				grants = append(grants, item)
			}
		}
		if r.Grants, r.Restrictions = grants, subject.Restrictions; approved {
			r.ApprovedAt = time.Now().UTC().Truncate(time.Second)
		}
	})
}
