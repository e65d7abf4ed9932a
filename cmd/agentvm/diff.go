package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/launcher/history"
	"github.com/agentvm/agentvm/launcher/receipt"
)

func diffCommand() *cobra.Command {
	var stat bool
	var color string
	cmd := &cobra.Command{
		Use:   "diff [RUN] [-- PATH...]",
		Short: "Show what a run changed in your files",
		Long: `Show what a run changed in your files, as a patch.

RUN is an ID from "agentvm history", or else the last run that changed anything here
and has not been undone. Credentials are shown as placeholders.`,
		Args: runArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			out, err := newPainter(cmd, color)
			if err != nil {
				return err
			}
			h, dir, err := openHistory(cmd)
			if err != nil {
				return err
			}
			warnOfJournals(cmd, h)
			d, err := h.Diff(dir.runAndPaths(cmd, args))
			if err != nil {
				return err
			}
			defer d.Close()
			noteLaterWorktree(cmd, args, h, d.Entry)
			switch {
			case wantsJSON(cmd):
				return showDiffAsJSON(cmd, d, stat)
			case stat:
				out.stat(d, dir)
			default:
				for file := range d.All() {
					out.patch(file, d.Top(file.Path))
				}
			}
			if err := out.Flush(); err != nil {
				return err
			}
			tell(cmd, "%s: changed %s", escape(describeRun(d.Entry)), escape(receipt.DescribeChanges(d.Summary)))
			return nil
		},
	}
	cmd.Flags().BoolVar(&stat, "stat", false, "show a line for each file, without the patch")
	cmd.Flags().StringVar(&color, "color", "auto", "`WHEN` to use colour: auto, always or never")
	return cmd
}

func showDiffAsJSON(cmd *cobra.Command, d *history.Diff, stat bool) error {
	shown := struct {
		Run   history.Entry  `json:"run"`
		Files []history.File `json:"files"`
	}{d.Entry, []history.File{}}
	for file := range d.All() {
		if stat {
			file.Hunks = ""
		}
		shown.Files = append(shown.Files, file)
	}
	return show(cmd, shown)
}

// The colours are git's.
const bold, red, green, cyan = "1", "31", "32", "36"

// painter writes a guest's text, with nothing in it that steers a terminal.
type painter struct {
	*bufio.Writer
	color, terminal bool
}

func newPainter(cmd *cobra.Command, when string) (painter, error) {
	p := painter{Writer: bufio.NewWriter(cmd.OutOrStdout()), terminal: isTerminal(cmd.OutOrStdout())}
	if when = strings.ToLower(strings.TrimSpace(when)); !slices.Contains([]string{"auto", "always", "never"}, when) {
		return p, fmt.Errorf("--color is auto, always or never, and not %.40q", when)
	}
	p.color = when == "always" || when == "auto" && p.terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	return p, nil
}

// paint keeps tabs.
func (p painter) paint(color, text string) string {
	parts := strings.Split(text, "\t")
	for i := range parts {
		parts[i] = escape(parts[i])
	}
	if text = strings.Join(parts, "\t"); p.color && color != "" && text != "" {
		return "\x1b[" + color + "m" + text + "\x1b[m"
	}
	return text
}

// line keeps a CRLF ending where the output may be a patch to apply.
func (p painter) line(color, text string) {
	ending := "\n"
	if rest, ok := strings.CutSuffix(text, "\r"); ok && !p.terminal {
		text, ending = rest, "\r\n"
	}
	_, _ = io.WriteString(p, p.paint(color, text)+ending) // Flush reports an error
}

// quoteName is for the header of a patch, in which a name ends at a tab or at the end of the line.
func quoteName(prefix, file, top string) string {
	name := prefix + strings.TrimPrefix(file, top+"/")
	if escape(name) == name && !strings.ContainsAny(name, `"\`) {
		return name
	}
	var quoted strings.Builder
	for _, b := range []byte(name) {
		if b < ' ' || b > '~' || strings.IndexByte(`"\#`, b) >= 0 {
			fmt.Fprintf(&quoted, `\%03o`, b)
		} else {
			quoted.WriteByte(b)
		}
	}
	return `"` + quoted.String() + `"`
}

// patch writes a file's change as git does, with paths from the top of its volume.
func (p painter) patch(f history.File, top string) {
	from := cmp.Or(f.From, f.Path)
	before, after := quoteName("a/", from, top), quoteName("b/", f.Path, top)
	oldMode, newMode := f.GitModes()
	name := quoteName("", f.Path, top)
	if f.OldMode != "" && f.NewMode != "" && f.OldMode != f.NewMode && (f.OldMode != oldMode || f.NewMode != newMode) {
		p.line(bold, "("+name+": mode "+f.OldMode+" => "+f.NewMode+")")
	}
	// git apply fails on a header that has no change of the kinds it knows.
	if oldMode == "" && newMode == "" {
		p.line(bold, "("+name+": "+cmp.Or(f.Note, "a special file")+", "+string(f.Status)+")")
		return
	} else if oldMode == newMode && f.Status == history.Modified && f.Hunks == "" && f.Note == "" {
		return
	}
	p.line(bold, "diff --git "+before+" "+after)
	switch {
	case f.Status == history.Added:
		p.line(bold, "new file mode "+newMode)
		before = os.DevNull
	case f.Status == history.Deleted:
		p.line(bold, "deleted file mode "+oldMode)
		after = os.DevNull
	case oldMode != newMode:
		p.line(bold, "old mode "+oldMode)
		p.line(bold, "new mode "+newMode)
	}
	if f.Status == history.Renamed {
		p.line(bold, "rename from "+quoteName("", from, top))
		p.line(bold, "rename to "+name)
	}
	if f.Note != "" {
		p.line("", "("+f.Note+")")
	}
	if f.Hunks != "" {
		p.line(bold, "--- "+before)
		p.line(bold, "+++ "+after)
	}
	for line := range strings.Lines(f.Hunks) {
		p.line(map[byte]string{'+': green, '-': red, '@': cyan}[line[0]], strings.TrimSuffix(line, "\n"))
	}
}

func (p painter) stat(d *history.Diff, dir workDir) {
	const widest, longestBar = 60, 40
	var files []history.File
	width, most := 0, 1
	for f := range d.All() {
		if f.Hunks, f.Path = "", dir.name(f.Path); f.From != "" {
			f.Path = dir.name(f.From) + " => " + f.Path
		}
		f.Path = escape(f.Path)
		files, width, most = append(files, f), max(width, min(len(f.Path), widest)), max(most, f.Insertions+f.Deletions)
	}
	bar := func(sign, color string, lines int) string {
		if most > longestBar {
			lines = (lines*longestBar + most - 1) / most
		}
		return p.paint(color, strings.Repeat(sign, lines))
	}
	for _, f := range files {
		detail := fmt.Sprintf("%d %s%s", f.Insertions+f.Deletions, bar("+", green, f.Insertions), bar("-", red, f.Deletions))
		if f.Note != "" {
			detail = escape(f.Note)
		} else if f.Status == history.Modified && f.OldMode != f.NewMode {
			detail += " mode " + f.OldMode + " => " + f.NewMode
		}
		fmt.Fprintln(p, strings.TrimSpace(fmt.Sprintf("%-8s  %-*s | %s", f.Status, width, f.Path, detail)))
	}
}
