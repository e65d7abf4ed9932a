package main

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/policy/plan"
)

// machine is a home directory and a node config, with the working directory in a
// project. Paths in its methods start at the home directory.
type machine struct {
	*testing.T
	home string
}

const (
	userDir     = ".config/agentvm/"
	projectFile = "p/agentvm.toml"
	nodeFile    = "../node/config.toml"
)

func newMachine(t *testing.T, files map[string]string) machine {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	m := machine{t, root + "/home"}
	m.must(err)
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if !slices.Contains([]string{"PATH", "TMPDIR", "GOROOT"}, name) {
			t.Setenv(name, "")
			m.must(os.Unsetenv(name))
		}
	}
	t.Setenv("HOME", m.home)
	m.write(nodeFile, "")
	for name, text := range files {
		m.write(name, text)
	}
	m.cd("p")
	return m
}

func (m machine) must(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

func (m machine) path(name string) string { return filepath.Join(m.home, name) }

func (m machine) write(name, text string) {
	m.Helper()
	m.must(os.MkdirAll(filepath.Dir(m.path(name)), 0o755))
	m.must(os.WriteFile(m.path(name), []byte(text), 0o755))
}

func (m machine) link(name, target string) {
	m.Helper()
	m.must(os.RemoveAll(m.path(name)))
	m.must(os.Symlink(target, m.path(name)))
}

func (m machine) cd(name string) {
	m.Helper()
	m.must(os.MkdirAll(m.path(name), 0o755))
	m.Chdir(m.path(name))
}

// sh returns what a script prints.
func (m machine) sh(script string) string {
	m.Helper()
	output, err := exec.CommandContext(m.Context(), "sh", "-ec", script).CombinedOutput()
	if err != nil {
		m.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// outcome has ~ in place of the home directory, except in raw.
type outcome struct {
	machine
	command, raw, stdout, stderr string
	status                       int
}

// run splits its first argument at spaces.
func (m machine) run(words string, args ...string) outcome {
	var stdout, stderr bytes.Buffer
	status := m.execute(strings.NewReader(""), &stdout, &stderr, append(strings.Fields(words), args...))
	short := func(b bytes.Buffer) string { return strings.ReplaceAll(b.String(), m.home, "~") }
	return outcome{m, words + " " + strings.Join(args, " "), stdout.String(), short(stdout), short(stderr), status}
}

func (m machine) execute(stdin io.Reader, stdout, stderr io.Writer, args []string) int {
	root := rootCommand()
	root.SetArgs(append(args[:1:1], append([]string{"--node-config=" + m.path(nodeFile)}, args[1:]...)...))
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	return run(root)
}

// says requires each phrase in either stream, or its absence after a !. Runs of spaces count as one.
func (o outcome) says(phrases ...string) outcome {
	o.Helper()
	squeeze := func(s string) string {
		return strings.Join(strings.FieldsFunc(s, func(r rune) bool { return r == ' ' }), " ")
	}
	for _, phrase := range phrases {
		phrase, absent := strings.CutPrefix(phrase, "!")
		if strings.Contains(squeeze(o.stdout+o.stderr), squeeze(phrase)) == absent {
			o.Errorf("%s: has %q = %v:\n%.3000s%.3000s", o.command, phrase, absent, o.stdout, o.stderr)
		}
	}
	return o
}

func (o outcome) ok(phrases ...string) outcome {
	o.Helper()
	if o.status != 0 {
		o.Fatalf("%s failed:\n%s%s", o.command, o.stdout, o.stderr)
	}
	return o.says(phrases...)
}

func (o outcome) fails(phrases ...string) {
	o.Helper()
	if o.status == 0 || strings.HasPrefix(o.command, "compile") && o.stdout != "--agentvm-compile-failed\n" {
		o.Errorf("%s did not fail:\n%.3000s%.3000s", o.command, o.stdout, o.stderr)
	}
	o.says(phrases...)
}

// compiled is the output of the json format.
type compiled struct {
	plan.Plan
	Annotations map[string]string
}

func (m machine) compile(words string) (c compiled) {
	m.Helper()
	m.must(json.Unmarshal([]byte(m.run("compile --json "+words).ok().stdout), &c))
	return c
}

// summary returns the annotations without their prefix, and then the mounts and variables.
func (c compiled) summary() string {
	var words []string
	for _, name := range slices.Sorted(maps.Keys(c.Annotations)) {
		if word := strings.TrimPrefix(name, "io.agentvm.") + "=" + c.Annotations[name]; word != "trust=owner" && word != "profile=untrusted" {
			words = append(words, word)
		}
	}
	for _, m := range c.Mounts {
		words = append(words, strings.Join(slices.Compact([]string{m.Source, m.Destination}), ">")+map[bool]string{true: ":rw", false: ":ro"}[m.Writable])
	}
	for _, v := range c.Env[1:] {
		words = append(words, "$"+v.Name+"="+v.Value)
	}
	return strings.Join(words, " ")
}

// compiles requires the summary of what compile makes of some flags.
func (m machine) compiles(flags, want string) {
	m.Helper()
	if got := m.compile(flags).summary(); got != want {
		m.Errorf("compile %s:\ngot  %s\nwant %s", flags, got, want)
	}
}
