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

// amounts maps each id to its amount.
func amounts(items ...[]Item) map[string]int64 {
	index := map[string]int64{}
	for _, item := range slices.Concat(items...) {
		index[item.ID] = item.Amount
	}
	return index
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
		approved, current := amounts(r.Grants), amounts(subject.Grants, subject.Restrictions)
		for _, item := range subject.Grants {
			if most, ok := approved[item.ID]; !ok || item.Amount > most {
				c.Gained = append(c.Gained, item)
			}
		}
		gained := amounts(c.Gained)
		for _, item := range r.Restrictions {
			_, shown := gained[item.ID]
			if now, ok := current[item.ID]; !shown && (!ok || now > item.Amount) {
				c.Lost = append(c.Lost, item)
			}
		}
		if len(c.Gained)+len(c.Lost) > 0 {
			changes = append(changes, c)
		}
	}
	return changes, nil
}

// Accept records a subject as in force. With approved, its grants replace those on record.
func (s Store) Accept(subject Subject, approved bool) error {
	return s.Update(subject.Path, func(r *Record) {
		if r.Restrictions = subject.Restrictions; approved {
			r.Grants, r.ApprovedAt = subject.Grants, time.Now().UTC().Truncate(time.Second)
		}
	})
}
