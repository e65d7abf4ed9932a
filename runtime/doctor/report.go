package doctor

import (
	"fmt"
	"slices"
)

// Status is how a check came out.
type Status string

// A host with only warnings can run a sandbox.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Missing Status = "missing"
)

// Finding is the outcome of one check. Unless it is OK, Details holds the fix.
type Finding struct {
	Status  Status `json:"status"`
	Name    string `json:"name"`
	Details string `json:"details"`
}

// Report is every finding.
type Report []Finding

// note adds what a check found, or its error with the given status.
func (r *Report) note(name string, onError Status, details string, err error) {
	if err != nil {
		*r = append(*r, Finding{onError, name, err.Error()})
		return
	}
	*r = append(*r, Finding{OK, name, details})
}

// Err fails if anything is missing.
func (r Report) Err() error {
	missing := slices.DeleteFunc(slices.Clone(r), func(f Finding) bool { return f.Status != Missing })
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("this host cannot run a sandbox yet: %d of %d checks failed", len(missing), len(r))
}
