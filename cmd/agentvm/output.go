package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/agentvm/agentvm/launcher/terminal"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/printable"
)

// All that is printed for a person goes through this file, because what it quotes
// can be an agent's work, and must not steer a terminal or a CI runner.

const jsonFlag = "json"

// maxNotes is how many warnings a command other than check prints.
const maxNotes = 20

func wantsJSON(cmd *cobra.Command) bool {
	wanted, _ := cmd.Flags().GetBool(jsonFlag) // the root has it
	return wanted
}

// isTerminal takes a reader or a writer.
func isTerminal[Stream any](stream Stream) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// escape also breaks up the marker at which a GitHub runner takes any line for a command.
func escape(s string) string { return strings.ReplaceAll(printable.Escape(s), "##[", `##\[`) }

func escapeLines(text string) string {
	lines := strings.Split(text, "\n")
	for i := range lines {
		lines[i] = escape(lines[i])
	}
	return strings.Join(lines, "\n")
}

// tell writes lines to the standard error.
func tell(cmd *cobra.Command, format string, args ...any) {
	for line := range strings.SplitSeq(fmt.Sprintf(format, args...), "\n") {
		if line != "" {
			fmt.Fprintln(cmd.ErrOrStderr(), "agentvm:", escape(strings.Replace(line, "\t", "  ", 1)))
		}
	}
}

func warnOfEach(cmd *cobra.Command, problems []error) {
	for _, problem := range problems {
		tell(cmd, "warning: %v", problem)
	}
}

func warn(cmd *cobra.Command, notes []policy.Note) {
	for i, note := range notes {
		if i == maxNotes {
			tell(cmd, "and %d more warnings, which `agentvm check` lists", len(notes)-i)
			break
		}
		tell(cmd, "warning: %s", note)
	}
}

// jsonEncoder guards a terminal, since JSON leaves C1 controls unescaped.
func jsonEncoder(w io.Writer) *json.Encoder { return json.NewEncoder(terminal.Guard(w, false)) }

// show prints value as JSON if that was asked for, and otherwise rows as a table.
func show[T any](cmd *cobra.Command, value T, rows ...[]string) error {
	if wantsJSON(cmd) {
		encoder := jsonEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = escape(cell)
		}
		fmt.Fprintln(table, strings.TrimRight(strings.Join(cells, "\t"), "\t"))
	}
	return table.Flush()
}

func row(cells ...string) []string { return cells }

// logLevel is the flag that sets logrus's.
type logLevel struct{}

func (logLevel) String() string { return "warn" }

func (logLevel) Type() string { return "LEVEL" }

func (logLevel) Set(name string) error {
	level, err := logrus.ParseLevel(name)
	if err == nil {
		logrus.SetLevel(level)
	}
	return err
}
