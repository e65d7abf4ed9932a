package layers

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/configfile"
)

// fileNames are those of a directory's policy file, without its extension, and env file.
type fileNames struct{ stem, env string }

var (
	userFiles    = fileNames{"config", "env"}
	projectFiles = fileNames{"agentvm", "agentvm.env"}
)

// layer is one file, or the variables, or the flags.
type layer struct {
	settings policy.Settings
	// dir is where its relative paths start.
	dir string
	// literal is set if no variables expand in it.
	literal bool
	// subject is the path under which a project's file is approved.
	subject string
	// narrowOnly is set if its grants do not count.
	narrowOnly bool
	// profile is set if it is one.
	profile policy.Profile
}

// asProfile returns l as it would count if the user made a profile of it.
func (l layer) asProfile() layer {
	l.settings, l.subject = l.settings.Where(func(s policy.Setting) bool { return s.Key != policy.KeyAppliesTo }), ""
	for i := range l.settings {
		l.settings[i].Source.Layer = policy.ProfileLayer
	}
	return l
}

// isOwn reports whether the user answers for all of it.
func (l layer) isOwn() bool { return l.subject == "" && !l.narrowOnly }

// parseFile parses a policy file, or an env file if its name says so.
func parseFile(source policy.Source, data []byte) (policy.Settings, error) {
	if isEnvFile(source.Place) {
		return parseEnvFile(source, data)
	}
	return policy.Parse(source, data)
}

func isEnvFile(path string) bool {
	return filepath.Base(path) == userFiles.env || strings.EqualFold(filepath.Ext(path), ".env")
}

func readLayer(kind policy.Layer, path string, read func(string) ([]byte, error)) (layer, error) {
	data, err := read(path)
	if err != nil {
		return layer{}, err
	}
	ss, err := parseFile(policy.Source{Layer: kind, Place: path}, data)
	return layer{settings: ss, dir: filepath.Dir(path), literal: isEnvFile(path)}, err
}

// find returns a directory's env file and policy file, as far as it has them.
func (names fileNames) find(dir string) ([]string, error) {
	env, envErr := configfile.Find(dir, names.env, "")
	file, err := configfile.Find(dir, names.stem, configfile.Extensions...)
	return slices.DeleteFunc([]string{env, file}, func(path string) bool { return path == "" }), errors.Join(envErr, err)
}

func readUserDir(kind policy.Layer, dir string) ([]layer, error) {
	paths, err := userFiles.find(dir)
	layers := make([]layer, len(paths))
	for i, path := range paths {
		var problem error
		layers[i], problem = readLayer(kind, path, configfile.Read)
		err = errors.Join(err, problem)
	}
	return layers, err
}

// readProject reads the files of every directory down to the working one.
func (s *Stack) readProject() (layers []layer, problems error) {
	for _, dir := range s.Checkout.dirs() {
		s.subjects = append(s.subjects, dir)
		paths, err := projectFiles.find(dir)
		problems = errors.Join(problems, err)
		for _, path := range paths {
			if s.Checkout.ignores(dir) {
				s.note(policy.Source{Layer: policy.ProjectLayer, Place: path}.Notef("ignored, because it is in a worktree of the bare checkout %s; move it there", s.Checkout.Root))
				continue
			}
			l, err := s.readProjectFile(path, dir)
			layers, problems = append(layers, l), errors.Join(problems, err)
			s.projectFiles = append(s.projectFiles, path)
		}
	}
	return layers, problems
}

func (s *Stack) readProjectFile(path, subject string) (layer, error) {
	bound := filepath.Dir(path)
	if policy.Within(s.Checkout.Root, path) {
		bound = s.Checkout.Root
	}
	l, err := readLayer(policy.ProjectLayer, path, func(path string) ([]byte, error) { return configfile.ReadWithin(bound, path) })
	l.dir, l.subject, l.narrowOnly = s.Checkout.spelling(filepath.Dir(path)), subject, s.Tier == policy.Untrusted
	return l, err
}

// readNamed reads the file of --policy. One that an agent can have written is a project's.
func (s *Stack) readNamed(named string) ([]layer, error) {
	if named == "" {
		return nil, nil
	}
	named, err := filepath.Abs(named)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(Resolve(filepath.Dir(named)), filepath.Base(named))
	if !s.Checkout.Exposed(path) {
		path = Resolve(path)
	}
	switch {
	case slices.Contains(s.projectFiles, path):
		return nil, nil
	case s.Checkout.Steers(named):
		s.subjects = append(s.subjects, path)
		l, err := s.readProjectFile(path, path)
		return []layer{l}, err
	}
	l, err := readLayer(policy.PolicyLayer, named, configfile.Read)
	return []layer{l}, err
}
