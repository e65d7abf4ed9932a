package compile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/yamldoc"
)

type service struct {
	Image   string   `yaml:"image"`
	Command []string `yaml:"command,omitempty"`
}

type bindVolume struct {
	Type     string `yaml:"type"`
	Source   string `yaml:"source"`
	Target   string `yaml:"target"`
	ReadOnly bool   `yaml:"read_only,omitempty"`
}

// patchCompose makes a sandbox of each service that the job selects.
func patchCompose(job Job, text []byte) (string, error) {
	documents, err := yamldoc.Parse(text)
	if err != nil {
		return "", err
	}
	if text == nil {
		if job.Image == "" {
			return "", errNoImage
		}
		file := map[string]map[string]service{"services": {"agent": {job.Image, escapeEach(job.Command)}}}
		documents = []*yaml.Node{{Kind: yaml.DocumentNode, Content: []*yaml.Node{yamldoc.From(file)}}}
	}
	seen := map[string]bool{}
	for _, document := range documents {
		file := document.Content[0]
		if include := yamldoc.Get(file, "include"); !include.IsZero() && len(job.Only) == 0 {
			return "", fmt.Errorf("line %d: the included services would run unconfined; choose the others with --only", include.Line)
		}
		for pair := range slices.Chunk(yamldoc.Get(file, "services").Content, 2) {
			if len(pair) < 2 || pair[1].Kind != yaml.MappingNode {
				return "", fmt.Errorf("line %d: a service has the wrong form", pair[0].Line)
			}
			if job.selects(pair[0].Value, seen) {
				err = errors.Join(err, job.patchService(pair[1]))
			}
		}
	}
	if err := errors.Join(err, job.checkSeen(seen, "service")); err != nil {
		return "", err
	}
	return yamldoc.Print(documents)
}

func (job Job) patchService(s *yaml.Node) error {
	var ingress []policy.PortRange
	for _, node := range slices.Concat(yamldoc.Get(s, "ports").Content, yamldoc.Get(s, "expose").Content) {
		port, err := parseDeclared(cmp.Or(yamldoc.Get(node, "target").Value, node.Value[strings.LastIndex(node.Value, ":")+1:]))
		if err != nil {
			return fmt.Errorf("line %d: %w", node.Line, err)
		}
		ingress = append(ingress, port)
	}
	toMapping(s, "annotations")
	toMapping(s, "environment")
	a, err := job.Annotations(yamldoc.Texts(yamldoc.Get(s, "annotations")), ingress...)
	if err != nil {
		return err
	}
	yamldoc.Set(s, "runtime", yamldoc.From(Runtime))
	annotations, environment := map[string]*string{}, map[string]*string{}
	for name, value := range a {
		annotations[name] = &value
	}
	for _, v := range withMarker(job.Plan, a) {
		if environment[v.Name] = nil; !v.FromHost {
			environment[v.Name] = new(escapeDollars(v.Value))
		}
	}
	var (
		volumes []bindVolume
		ports   []string
	)
	targets := map[string]bool{}
	for _, m := range job.Mounts {
		v := bindVolume{"bind", escapeDollars(m.Source), escapeDollars(m.Destination), !m.Writable}
		volumes, targets[v.Target] = append(volumes, v), true
	}
	for _, port := range job.Ports {
		ports = append(ports, published(port))
	}
	among := func(values []string) func(*yaml.Node) bool {
		return func(item *yaml.Node) bool { return slices.Contains(values, item.Value) }
	}
	return errors.Join(
		setEntries(s, "annotations", policy.IsAnnotation, annotations),
		setEntries(s, "environment", func(name string) bool { return environment[name] != nil }, environment),
		yamldoc.Replace(s, "volumes", func(item *yaml.Node) bool { return targets[volumeTarget(item)] }, volumes),
		yamldoc.Replace(s, "devices", among(job.Devices), job.Devices),
		yamldoc.Replace(s, "ports", among(ports), ports))
}

func volumeTarget(item *yaml.Node) string {
	parts := strings.Split(item.Value, ":")
	return cmp.Or(yamldoc.Get(item, "target").Value, parts[min(1, len(parts)-1)])
}

// toMapping rewrites a list of NAME=value, which Compose takes in place of a mapping.
func toMapping(s *yaml.Node, key string) {
	if list := yamldoc.Get(s, key); list.Kind == yaml.SequenceNode {
		mapping := &yaml.Node{Kind: yaml.MappingNode}
		for _, item := range list.Content {
			var value *string
			name, text, hasValue := strings.Cut(item.Value, "=")
			if hasValue {
				value = &text
			}
			yamldoc.Set(mapping, name, yamldoc.From(value))
		}
		yamldoc.Set(s, key, mapping)
	}
}

// setEntries removes the old names from a mapping, and adds the values whose names are then free.
func setEntries(s *yaml.Node, key string, old func(name string) bool, values map[string]*string) error {
	mapping, err := yamldoc.Ensure(s, key, yaml.MappingNode)
	if err != nil {
		return err
	}
	yamldoc.DeleteKeys(mapping, old)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if yamldoc.Get(mapping, name).IsZero() {
			yamldoc.Set(mapping, name, yamldoc.From(values[name]))
		}
	}
	return nil
}
