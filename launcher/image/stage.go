package image

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/opencontainers/go-digest"

	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/launcher/inside"
	"github.com/agentvm/agentvm/launcher/inside/tree"
	"github.com/agentvm/agentvm/policy"
)

// stage is one of a Dockerfile, as far as it has got.
type stage struct {
	*build
	index    int
	image    Image
	declared []string
	shell    []string
}

func (s *stage) env() []string { return box.Merged(s.declared, s.image.Env()) }

func (s *stage) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", s.image.Config.WorkingDir, name)
}

// apply passes over what only says how to run an image, such as CMD and EXPOSE.
func (s *stage) apply(ctx context.Context, command instructions.Command) (err error) {
	expand := s.expander(s.env())
	if c, ok := command.(*instructions.ArgCommand); ok {
		s.declared, err = s.declare(s.declared, c, expand)
		return err
	}
	if c, ok := command.(instructions.SupportsSingleWordExpansion); ok {
		if err := c.Expand(expand); err != nil {
			return err
		}
	}
	switch c := command.(type) {
	case *instructions.EnvCommand:
		for _, variable := range c.Env {
			s.image.Config.Env = box.Merged(s.image.Config.Env, []string{variable.Key + "=" + variable.Value})
		}
	case *instructions.WorkdirCommand:
		s.image.Config.WorkingDir = s.absolute(c.Path)
	case *instructions.UserCommand:
		s.image.Config.User = c.User
	case *instructions.ShellCommand:
		s.shell = c.Shell
	case *instructions.RunCommand:
		return s.run(ctx, c)
	case *instructions.CopyCommand:
		return s.copy(ctx, c)
	case *instructions.AddCommand:
		if slices.ContainsFunc(c.SourcePaths, needsMoreThanCopy.MatchString) {
			return errors.New("ADD of a URL or an archive is not supported; use RUN for that")
		}
		return s.copy(ctx, &instructions.CopyCommand{SourcesAndDest: c.SourcesAndDest, Chown: c.Chown, Chmod: c.Chmod, ExcludePatterns: c.ExcludePatterns})
	}
	return nil
}

var needsMoreThanCopy = regexp.MustCompile(`://|^git@|\.(tar(\.\w+)?|t[gbx]z2?)$`)

var onlyHereDocument = regexp.MustCompile(`^<<\S+$`)

// script returns what a RUN in the shell's form gives the shell.
func script(c *instructions.RunCommand) string {
	line := strings.Join(c.CmdLine, " ")
	if len(c.Files) == 1 && onlyHereDocument.MatchString(strings.TrimSpace(line)) {
		return c.Files[0].Data
	}
	for _, file := range c.Files {
		line += "\n" + file.Data + file.Name
	}
	return line
}

func (s *stage) run(ctx context.Context, c *instructions.RunCommand) (err error) {
	for _, mount := range instructions.GetMounts(c) {
		// A step does as well without those.
		if mount.Type != instructions.MountTypeCache && mount.Type != instructions.MountTypeTmpfs {
			return fmt.Errorf("RUN --mount=type=%s is not supported", mount.Type)
		}
	}
	args := c.CmdLine
	if c.PrependShell {
		text := script(c)
		if strings.HasPrefix(text, "#!") {
			return errors.New("a here-document with an interpreter of its own is not supported")
		}
		args = append(slices.Clip(s.shell), text)
	}
	args = append([]string{inside.Program, inside.As, s.image.Config.User, s.absolute(".")}, args...)
	s.image, err = s.step(ctx, s.image, fmt.Sprintf("%.100s", c.String()), slices.Concat(s.env(), args), func(running *box.Box) error {
		_, err := running.Check(ctx, box.Process{Args: args, Env: s.env(), Stdout: s.Output, Stderr: s.Output})
		return err
	})
	return err
}

func (s *stage) copy(ctx context.Context, c *instructions.CopyCommand) (err error) {
	if len(c.SourceContents)+len(c.ExcludePatterns) > 0 || c.Parents {
		return errors.New("COPY with a here-document, --exclude or --parents is not supported")
	}
	from := tree.Selection{Root: s.Context, Patterns: c.SourcePaths, Ignore: s.ignore, Timeless: true}
	to := tree.Target{Path: s.absolute(c.DestPath), Owner: c.Chown, Mode: c.Chmod}
	if len(c.SourcePaths) > 1 || strings.HasSuffix(c.DestPath, "/") || path.Base(c.DestPath) == "." {
		to.Path += "/"
	}
	var (
		source   Image
		contents = digest.SHA256.Digester()
	)
	if c.From == "" {
		// Only to tell a change. The copy is made in the sandbox, under the policy's denies.
		err = from.Pack(contents.Hash())
	} else {
		from.Root, from.Ignore = "/", nil
		source, err = s.source(ctx, c.From, s.index)
	}
	if err != nil {
		return err
	}
	from.Timeless = false
	// The files can change before they are copied, so no other project gets this layer.
	facts := []string{fmt.Sprint(from.Patterns, to), contents.Digest().String(), source.Snapshot(), s.denies(), s.Context}
	seeing := *s.Builder
	seeing.Sandbox.Mounts = []box.Mount{{Source: s.Context, Destination: s.Context}}
	s.image, err = seeing.step(ctx, s.image, fmt.Sprintf("COPY %.100s", strings.Join(c.SourcePaths, " ")), facts, func(running *box.Box) error {
		if c.From == "" {
			return transfer(ctx, running, from, running, to)
		}
		return s.within(ctx, source, func(other *box.Box) error { return transfer(ctx, other, from, running, to) }, nil)
	})
	return err
}

// denies returns the settings that keep files and credentials from a step. A layer must not outlast a new one.
func (s *stage) denies() string {
	var settings string
	for _, key := range []*policy.Key{policy.KeyDeny, policy.KeyHideCredentials, policy.KeyReveal} {
		settings += s.Sandbox.Annotations[key.AnnotationName()] + "\x00"
	}
	return settings
}

func transfer(ctx context.Context, source *box.Box, from tree.Selection, target *box.Box, to tree.Target) error {
	selection, _ := json.Marshal(from) // they hold only strings
	destination, _ := json.Marshal(to)
	r, w := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		_, err := source.Check(ctx, box.Process{Args: []string{inside.Program, inside.Pack, string(selection)}, Stdout: w})
		w.Close()
		packed <- err
	}()
	_, err := target.Check(ctx, box.Process{Args: []string{inside.Program, inside.Unpack, string(destination)}, Stdin: r})
	_, _ = io.Copy(io.Discard, r) // so that the other can end
	return cmp.Or(<-packed, err)
}
