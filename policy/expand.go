package policy

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
)

// Context is what a value's variables and relative paths refer to. With the zero
// value, either is an error.
type Context struct {
	// Dir is where relative paths start.
	Dir string
	// Getenv returns "" for a variable that is not set.
	Getenv func(name string) string
	// Literal is for values that a shell has had its turn with. Only ~ expands.
	Literal bool
}

// variable matches ${NAME}, and $${, which stands for ${ itself.
var variable = regexp.MustCompile(`\$\$\{|\$\{[^}]*\}?`)

// Variables returns the names of the host variables that an expanded setting was written with.
func (s Setting) Variables() []string { return variablesIn(s.Written) }

// WouldRead returns the names of the host variables that expanding s would read.
func (s Setting) WouldRead() []string { return variablesIn(s.Value) }

func variablesIn(text string) []string {
	var names []string
	for _, reference := range variable.FindAllString(text, -1) {
		if name, ok := strings.CutPrefix(reference, "${"); ok {
			names = append(names, strings.TrimSuffix(name, "}"))
		}
	}
	return names
}

func (s Setting) isPath() bool {
	if s.Key == KeyAppliesTo || s.Key == KeySockets {
		return strings.Contains(s.Value, "/")
	}
	return s.Key.Type.hostPath
}

// Expand returns s with its variables replaced, its path absolute, and its value checked.
func (s Setting) Expand(c Context) (Setting, error) {
	written := s.Value
	value, err := s.expanded(c)
	if err == nil {
		s.Value, err = s.Key.Type.canonical(value)
	}
	if err != nil {
		return s, s.Source.Errorf("%s: %w", s.Path(), err)
	}
	if s.Value != written {
		s.Written = written
	}
	return s, nil
}

func (s Setting) expanded(c Context) (string, error) {
	value, problem := s.Value, error(nil)
	quote := func(text string) string { return text }
	if s.Key.Type.glob {
		quote = QuotePattern
	}
	lookUp := func(name string) string {
		if c.Getenv == nil {
			problem = fmt.Errorf("the variable %.100q cannot be used here", name)
			return ""
		}
		if c.Getenv(name) == "" {
			problem = fmt.Errorf("the variable %.100q is not set", name)
		}
		return quote(c.Getenv(name))
	}
	// A command's variables are its shell's.
	if !c.Literal && s.Key.Type != scriptType {
		value = variable.ReplaceAllStringFunc(value, func(reference string) string {
			if reference == "$${" {
				return "${"
			}
			if !strings.HasSuffix(reference, "}") {
				problem = errors.New("a ${ is not closed")
				return ""
			}
			return lookUp(reference[2 : len(reference)-1])
		})
	}
	if s.Value = value; !s.isPath() {
		return value, problem
	}
	switch first, _, _ := strings.Cut(value, "/"); {
	case first == "~":
		value = lookUp("HOME") + value[1:]
	case strings.HasPrefix(first, "~"):
		problem = fmt.Errorf("%.100q: only ~ and ~/ expand; write ./ before a name that starts with ~", value)
	case strings.HasPrefix(first, "$") && !c.Literal && problem == nil:
		problem = fmt.Errorf("%.100q: write a variable as ${NAME}, or ./ before a name that starts with $", value)
	case first != "" && (first != "**" || s.Key.Type != patternType) && c.Dir != "":
		value = path.Join(quote(c.Dir), value)
	}
	return value, problem
}

// Expand expands each setting.
func (ss Settings) Expand(c Context) (Settings, error) {
	var problems []error
	expanded := make(Settings, len(ss))
	for i, s := range ss {
		var err error
		if expanded[i], err = s.Expand(c); err != nil && len(problems) < 20 {
			problems = append(problems, err)
		}
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	return expanded, expanded.CheckLayer()
}
