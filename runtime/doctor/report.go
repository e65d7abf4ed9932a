package doctor

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/agentvm/agentvm/runtime/printable"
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
	Status        Status
	Name, Details string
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

// Print writes the report as a table, and fails if anything is missing.
func (r Report) Print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	missing := 0
	for _, f := range r {
		fmt.Fprintf(table, "%s\t%s\t%s\n", f.Status, f.Name, printable.Line(f.Details))
		if f.Status == Missing {
			missing++
		}
	}
	if err := table.Flush(); err != nil || missing == 0 {
		return err
	}
	return fmt.Errorf("this host cannot run a sandbox yet: %d of %d checks failed", missing, len(r))
}
