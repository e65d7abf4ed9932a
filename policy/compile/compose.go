package compile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/yamldoc"
)

type service struct {
	Image   string   `json:"image"`
	Command []string `json:"command,omitempty"`
}

type bindVolume struct {
	Type     string `json:"type"`
	Source   string `json:"source"`
	Target   string `json:"target"`
	ReadOnly bool   `json:"read_only,omitempty" yaml:"read_only"`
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
	services, err := job.findServices(documents)
	if err != nil {
		return "", err
	}
	if len(services) > 1 && len(job.Ports) > 0 {
		return "", errors.New("only one service can publish the policy's ports; choose it with --only")
	}
	for _, s := range services {
		if err := job.patchService(s); err != nil {
			return "", err
		}
	}
	return yamldoc.Print(documents)
}

func (job Job) findServices(documents []*yaml.Node) (services []*yaml.Node, err error) {
	seen := map[string]bool{}
	for _, document := range documents {
		file := document.Content[0]
		if include := yamldoc.Get(file, "include"); !include.IsZero() && len(job.Only) == 0 {
			return nil, fmt.Errorf("line %d: the included services would run unconfined; choose the others with --only", include.Line)
		}
		for pair := range slices.Chunk(yamldoc.Get(file, "services").Content, 2) {
			if len(pair) < 2 || pair[1].Kind != yaml.MappingNode {
				return nil, fmt.Errorf("line %d: a service has the wrong form", pair[0].Line)
			}
			if job.selects(pair[0].Value, seen) {
				services = append(services, pair[1])
			}
		}
	}
	return services, errors.Join(job.checkSeen(seen, "service"), checkWorkloads(len(services)))
}

var interpolation = regexp.MustCompile(`\$\{[^}]*\}`)

// servicePorts returns the container's side of those that a service declares.
func (job Job) servicePorts(s *yaml.Node) (ports []policy.PortRange, err error) {
	for _, node := range slices.Concat(yamldoc.Get(s, "ports").Content, yamldoc.Get(s, "expose").Content) {
		text := interpolation.ReplaceAllLiteralString(cmp.Or(yamldoc.Get(node, "target").Value, node.Value), "$")
		if text = text[strings.LastIndex(text, ":")+1:]; strings.Contains(text, "$") {
			job.Notes = append(job.Notes, policy.Source{Place: job.DocumentName, Line: node.Line}.Notef("this port is a variable, so grant it with --ingress"))
			continue
		}
		port, err := parseDeclared(text)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", node.Line, err)
		}
		ports = append(ports, port)
	}
	return ports, nil
}

func (job Job) patchService(s *yaml.Node) error {
	ingress, err := job.servicePorts(s)
	if err != nil {
		return err
	}
	a, err := job.Annotations(entries(yamldoc.Get(s, "annotations")), ingress...)
	if err != nil {
		return err
	}
	yamldoc.Set(s, "runtime", yamldoc.From(Runtime))
	annotations, environment, own := map[string]*string{}, map[string]*string{}, entries(yamldoc.Get(s, "environment"))
	for name, value := range a {
		annotations[name] = &value
	}
	for _, v := range withMarker(job.Plan, a) {
		// A secret that the service sets itself stays so.
		if !v.FromHost {
			environment[v.Name] = new(escapeDollars(v.Value))
		} else if own[v.Name] == "" {
			environment[v.Name] = nil
		}
	}
	var ports []string
	for _, port := range job.Ports {
		ports = append(ports, published(port))
	}
	among := func(values []string) func(*yaml.Node) bool {
		return func(item *yaml.Node) bool { return slices.Contains(values, item.Value) }
	}
	return errors.Join( // independent: each edits its own key
		setEntries(s, "annotations", policy.IsAnnotation, annotations),
		setEntries(s, "environment", func(name string) bool { _, ok := environment[name]; return ok }, environment),
		job.addVolumes(s),
		yamldoc.Replace(s, "devices", among(job.Devices), job.Devices),
		yamldoc.Replace(s, "ports", among(ports), ports))
}

func (job Job) addVolumes(s *yaml.Node) error {
	var volumes []bindVolume
	ours := map[string]bindVolume{}
	for _, m := range job.Mounts {
		v := bindVolume{"bind", escapeDollars(m.Source), escapeDollars(m.Destination), !m.Writable}
		volumes, ours[v.Target] = append(volumes, v), v
	}
	var clash error
	err := yamldoc.Replace(s, "volumes", func(item *yaml.Node) bool {
		parts := strings.Split(interpolation.ReplaceAllLiteralString(item.Value, "$"), ":")
		v, ok := ours[path.Clean(cmp.Or(yamldoc.Get(item, "target").Value, parts[min(1, len(parts)-1)]))]
		if old := (bindVolume{}); ok && (item.Decode(&old) != nil || old != v) {
			clash = fmt.Errorf("line %d: %w", item.Line, errMounted(v.Target))
		}
		return ok
	}, volumes)
	return cmp.Or(err, clash)
}

// entries reads a service's mapping, which Compose also takes as a list of NAME=value.
func entries(node *yaml.Node) map[string]string {
	texts := yamldoc.Texts(node)
	for i := 0; node.Kind == yaml.SequenceNode && i < len(node.Content); i++ {
		name, value, _ := strings.Cut(node.Content[i].Value, "=")
		texts[name] = value
	}
	return texts
}

// setEntries puts values in place of the old names, in the form that the service uses.
func setEntries(s *yaml.Node, key string, old func(name string) bool, values map[string]*string) error {
	if yamldoc.Get(s, key).Kind == yaml.SequenceNode {
		var items []string
		for _, name := range slices.Sorted(maps.Keys(values)) {
			if value := values[name]; value != nil {
				name += "=" + *value
			}
			items = append(items, name)
		}
		return yamldoc.Replace(s, key, func(item *yaml.Node) bool { name, _, _ := strings.Cut(item.Value, "="); return old(name) }, items)
	}
	mapping, err := yamldoc.Ensure(s, key, yaml.MappingNode)
	if err == nil {
		yamldoc.DeleteKeys(mapping, old)
		yamldoc.Add(mapping, values)
	}
	return err
}
