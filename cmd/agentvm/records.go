package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/agentvm/agentvm/runtime/audit"
)

// maxColumn is how far one long cell can push the others.
const maxColumn = 40

// recordTable prints records as they come, so its columns only ever widen.
type recordTable struct {
	out    io.Writer
	head   []string
	widths []int
}

func newRecordTable(out io.Writer) *recordTable {
	head := row("TIME", "SANDBOX", "VERDICT", "PROTO", "DESTINATION", "SENT", "RECEIVED", "SECRET", "DETAIL")
	return &recordTable{out: out, head: head, widths: make([]int, len(head))}
}

func (t *recordTable) write(records []audit.Record) error {
	ended := map[uint64]bool{}
	for _, r := range records {
		ended[r.Flow] = ended[r.Flow] || !r.Open
	}
	var rows [][]string
	for _, r := range records {
		if t.head != nil {
			rows, t.head = append(rows, t.head), nil
		}
		if !r.Open || !ended[r.Flow] {
			rows = append(rows, cellsOf(r))
		}
	}
	for _, cells := range rows {
		for i := range cells {
			cells[i] = escape(cmp.Or(cells[i], "-"))
			t.widths[i] = max(t.widths[i], min(len(cells[i]), maxColumn))
		}
	}
	var text strings.Builder
	for _, cells := range rows {
		last := len(cells) - 1
		for i, cell := range cells[:last] {
			fmt.Fprintf(&text, "%-*s  ", t.widths[i], cell)
		}
		text.WriteString(cells[last] + "\n")
	}
	_, err := io.WriteString(t.out, text.String())
	return err
}

func cellsOf(r audit.Record) []string {
	details := []string{r.Request, cmp.Or(r.Reason, r.Rule), r.Error}
	if r.Status != 0 {
		details[0] += fmt.Sprint(" ", r.Status)
	}
	if r.Reason == "" && r.Rule != "" {
		details[1] = "by " + r.Rule
	}
	if r.Open {
		details = append(details, "still open")
	}
	if r.Count > 0 {
		details = append(details, fmt.Sprint(r.Count, " times"))
	}
	detail := strings.Join(slices.DeleteFunc(details, func(s string) bool { return s == "" }), "; ")
	return row(r.Time.Local().Format(time.DateTime), r.Name(), string(r.Verdict), string(r.Protocol), r.Destination,
		byteCount(r.Sent), byteCount(r.Received), r.Secret, detail)
}

func byteCount(n int64) string {
	size, unit := float64(n), 0
	for ; size >= 1024 && unit < 4; unit++ {
		size /= 1024
	}
	switch {
	case n == 0:
		return ""
	case unit == 0:
		return fmt.Sprint(n)
	}
	return fmt.Sprintf("%.1f%c", size, "KMGT"[unit-1])
}
