package image

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/configfile"
)

// maxInstructions is far above any real file, and each can be a VM.
const maxInstructions = 500

// Dockerfile is a project's. The host reads it and the files that it copies, and runs nothing of it.
type Dockerfile struct {
	// Path is the file's, and Context the project's top. The sandbox of a COPY has that at the same path.
	Path, Context string
	// Base returns an image that the file names.
	Base func(name string) (Image, error)
}

// build is one of a Dockerfile.
type build struct {
	*Builder
	Dockerfile
	lexer  *shell.Lex
	ignore []string
	// arguments are those before the first stage.
	arguments []string
	stages    []instructions.Stage
	built     map[int]Image
}

// Build returns the file's last stage.
func (b *Builder) Build(ctx context.Context, d Dockerfile) (Image, error) {
	text, err := readText(d.Context, d.Path)
	if err != nil {
		return Image{}, err
	}
	parsed, err := parser.Parse(bytes.NewReader(text))
	if err != nil {
		return Image{}, fmt.Errorf("%s: %w", d.Path, err)
	}
	stages, arguments, err := instructions.Parse(parsed.AST, nil)
	if err == nil && (len(stages) == 0 || len(parsed.AST.Children) > maxInstructions) {
		err = fmt.Errorf("it needs a FROM, and may have up to %d instructions", maxInstructions)
	}
	if err != nil {
		return Image{}, fmt.Errorf("%s: %w", d.Path, err)
	}
	u := &build{Builder: b, Dockerfile: d, lexer: shell.NewLex(parsed.EscapeToken), stages: stages, built: map[int]Image{}}
	if text, err = readText(d.Context, d.Context+"/.dockerignore"); err == nil {
		u.ignore, err = ignorefile.ReadAll(bytes.NewReader(text))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Image{}, err
	}
	for _, machine := range []string{"TARGET", "BUILD"} {
		u.arguments = append(u.arguments, machine+"OS=linux", machine+"ARCH="+runtime.GOARCH, machine+"PLATFORM=linux/"+runtime.GOARCH)
	}
	for _, command := range arguments {
		if u.arguments, err = u.declare(u.arguments, &command, u.expander(u.arguments)); err != nil {
			return Image{}, u.at(command.Location(), err)
		}
	}
	return u.stage(ctx, len(stages)-1)
}

func readText(top, path string) ([]byte, error) {
	if !policy.Within(top, path) {
		top = filepath.Dir(path)
	}
	data, err := configfile.ReadWithin(top, path)
	if err != nil {
		return nil, err
	}
	// A here-document would hand the shell each carriage return.
	text, err := configfile.Text(path, data)
	return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), err
}

func (u *build) at(location []parser.Range, err error) error {
	if _, placed := errors.AsType[*configfile.Error](err); placed || err == nil || len(location) == 0 {
		return err
	}
	return &configfile.Error{File: u.Path, Line: location[0].Start.Line, Err: err}
}

func (u *build) expander(env []string) instructions.SingleWordExpander {
	return func(word string) (string, error) {
		expanded, _, err := u.lexer.ProcessWord(word, shell.EnvsFromSlice(env))
		return expanded, err
	}
}

// declare adds an ARG to others. Without a value it has that from before the first stage.
func (u *build) declare(arguments []string, command *instructions.ArgCommand, expand instructions.SingleWordExpander) (_ []string, err error) {
	for _, argument := range command.Args {
		value := box.Getenv(u.arguments, argument.Key)
		if argument.Value != nil {
			if value, err = expand(*argument.Value); err != nil {
				return nil, err
			}
		}
		arguments = append(slices.Clip(arguments), argument.Key+"="+value)
	}
	return arguments, nil
}

// source returns a stage before the given one, or else the image of that name.
func (u *build) source(ctx context.Context, name string, before int) (Image, error) {
	for i, stage := range u.stages[:before] {
		if strings.EqualFold(stage.Name, name) || name == strconv.Itoa(i) {
			return u.stage(ctx, i)
		}
	}
	if name == "scratch" {
		return Image{}, nil
	}
	return u.Dockerfile.Base(name)
}

func (u *build) stage(ctx context.Context, index int) (Image, error) {
	if image, ok := u.built[index]; ok {
		return image, nil
	}
	s := stage{build: u, index: index, shell: []string{"/bin/sh", "-c"}}
	name, err := u.expander(u.arguments)(u.stages[index].BaseName)
	if err == nil {
		s.image, err = u.source(ctx, name, index)
	}
	if err != nil {
		return Image{}, u.at(u.stages[index].Location, err)
	}
	for _, command := range u.stages[index].Commands {
		if err := s.apply(ctx, command); err != nil {
			return Image{}, u.at(command.Location(), err)
		}
	}
	u.built[index] = s.image
	return s.image, nil
}
