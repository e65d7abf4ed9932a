package compile

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/plan"
	"github.com/agentvm/agentvm/policy/yamldoc"
)

const (
	// runtimeClass is the plain one. Those of the tiers add a dash and their names.
	runtimeClass = "agentvm"
	// volumePrefix starts the names of the volumes that a later patch replaces.
	volumePrefix = "agentvm-mount-"
	// secretName is the Secret from which a container gets the secrets that it does not set itself.
	secretName = "agentvm"
)

const newPod = `{apiVersion: v1, kind: Pod, metadata: {name: agent}, spec: {restartPolicy: Never, automountServiceAccountToken: false}}`

type container struct {
	Name    string   `json:"name"`
	Image   string   `json:"image"`
	Command []string `json:"command,omitempty"`
}

type envVar struct {
	Name      string     `json:"name"`
	Value     string     `json:"value,omitempty"`
	ValueFrom *valueFrom `json:"valueFrom,omitempty"`
}

type valueFrom struct {
	SecretKeyRef secretKey `json:"secretKeyRef"`
}

type secretKey struct {
	Name string `json:"name"`
	Key  string `json:"key"`
}

type volume struct {
	Name     string `json:"name"`
	HostPath struct {
		Path string `json:"path"`
	} `json:"hostPath"`
}

type volumeMount struct {
	Name      string `json:"name"`
	MountPath string `json:"mountPath"`
	ReadOnly  bool   `json:"readOnly,omitempty"`
}

// patchManifests patches every pod and pod template, whatever kind of object holds it.
func patchManifests(job Job, text []byte) (string, error) {
	documents, err := yamldoc.Parse(text)
	if text == nil {
		documents, err = job.newManifest()
	}
	if err != nil {
		return "", err
	}
	seen, pods := map[string]bool{}, findPods(&yaml.Node{Content: documents})
	count := 0
	for _, pod := range pods {
		count += max(1, len(containersOf(pod)))
	}
	if err := checkWorkloads(count); err != nil {
		return "", err
	}
	for _, pod := range pods {
		if err := job.patchPod(pod, seen); err != nil {
			return "", err
		}
	}
	if err := job.checkSeen(seen, "container"); err != nil {
		return "", err
	}
	return yamldoc.Print(documents)
}

func (job Job) newManifest() ([]*yaml.Node, error) {
	documents, err := yamldoc.Parse([]byte(newPod))
	if err != nil || job.Image == "" {
		return nil, errors.Join(err, errNoImage)
	}
	pod := documents[0].Content[0]
	spec := yamldoc.Get(pod, "spec")
	yamldoc.Get(pod, "metadata").Style, spec.Style = 0, 0
	yamldoc.Set(spec, "containers", yamldoc.From([]container{{"agent", job.Image, escapeEach(job.Command)}}))
	return documents, nil
}

func findPods(node *yaml.Node) (pods []*yaml.Node) {
	if yamldoc.Get(node, "spec", "containers").Kind == yaml.SequenceNode {
		return []*yaml.Node{node}
	}
	for _, child := range node.Content {
		pods = append(pods, findPods(child)...)
	}
	return pods
}

func containersOf(pod *yaml.Node) []*yaml.Node {
	return slices.Concat(yamldoc.Get(pod, "spec", "initContainers").Content, yamldoc.Get(pod, "spec", "containers").Content)
}

func (job Job) patchPod(pod *yaml.Node, seen map[string]bool) error {
	spec := yamldoc.Get(pod, "spec")
	containers := containersOf(pod)
	ports, err := declaredPorts(containers)
	if err != nil {
		return err
	}
	a, err := job.Annotations(yamldoc.Texts(yamldoc.Get(pod, "metadata", "annotations")), ports...)
	if err != nil {
		return err
	}
	metadata, err := yamldoc.Ensure(pod, "metadata", yaml.MappingNode)
	if err != nil {
		return err
	}
	if err := annotate(metadata, a); err != nil {
		return err
	}
	job.setRuntimeClass(spec)

	mounts := slices.Clone(job.Mounts)
	for _, device := range job.Devices {
		mounts = append(mounts, plan.Mount{Source: device, Destination: device, Writable: true})
	}
	volumes, volumeMounts := make([]volume, len(mounts)), make([]volumeMount, len(mounts))
	for i, m := range mounts {
		volumes[i].Name, volumes[i].HostPath.Path = fmt.Sprint(volumePrefix, i), m.Source
		volumeMounts[i] = volumeMount{volumes[i].Name, m.Destination, !m.Writable}
	}
	problems := yamldoc.Replace(spec, "volumes", isOurVolume, volumes)
	for _, c := range containers {
		if job.selects(yamldoc.Get(c, "name").Value, seen) {
			problems = errors.Join(problems, patchContainer(c, withMarker(job.Plan, a), volumeMounts))
		} else {
			problems = errors.Join(problems, patchContainer(c, withMarker(&plan.Plan{}, a), nil))
		}
	}
	return problems
}

// setRuntimeClass keeps a tier's class that the manifest has, unless the plan's tier is lower.
func (job Job) setRuntimeClass(spec *yaml.Node) {
	class, tier := runtimeClass, job.Tier
	if name, ok := strings.CutPrefix(yamldoc.Get(spec, "runtimeClassName").Value, runtimeClass+"-"); ok {
		if own, err := policy.ParseTier(name); err == nil && (tier == 0 || own < tier) {
			tier = own
		}
	}
	if tier != 0 {
		class += "-" + tier.String()
	}
	yamldoc.Set(spec, "runtimeClassName", yamldoc.From(class))
}

// annotate replaces all of agentvm's annotations in an object's metadata.
func annotate(metadata *yaml.Node, a policy.Annotations) error {
	annotations, err := yamldoc.Ensure(metadata, "annotations", yaml.MappingNode)
	if err != nil {
		return err
	}
	yamldoc.DeleteKeys(annotations, policy.IsAnnotation)
	yamldoc.Add(annotations, a)
	size := 0
	for _, node := range annotations.Content {
		size += len(node.Value)
	}
	if size > policy.MaxAnnotationBytes {
		return fmt.Errorf("with the pod's own, the annotations take %d bytes, and the limit is %d", size, policy.MaxAnnotationBytes)
	}
	return nil
}

func isOurVolume(node *yaml.Node) bool {
	return strings.HasPrefix(yamldoc.Get(node, "name").Value, volumePrefix)
}

func patchContainer(c *yaml.Node, variables []plan.Variable, mounts []volumeMount) error {
	has, replaced := map[string]bool{}, map[string]bool{}
	for _, entry := range yamldoc.Get(c, "env").Content {
		has[yamldoc.Get(entry, "name").Value] = true
	}
	var secrets, env []envVar
	for _, v := range variables {
		if !v.FromHost {
			env, replaced[v.Name] = append(env, envVar{Name: v.Name, Value: escapeDollars(v.Value)}), true
		} else if !has[v.Name] {
			secrets = append(secrets, envVar{Name: v.Name, ValueFrom: &valueFrom{secretKey{secretName, v.Name}}})
		}
	}
	for _, entry := range yamldoc.Get(c, "volumeMounts").Content {
		at := path.Clean(yamldoc.Get(entry, "mountPath").Value)
		if !isOurVolume(entry) && slices.ContainsFunc(mounts, func(m volumeMount) bool { return m.MountPath == at }) {
			return fmt.Errorf("line %d: %w", entry.Line, errMounted(at))
		}
	}
	// Ours come first, so that the container's own can refer to them.
	return errors.Join( // independent: each edits its own key
		yamldoc.Replace(c, "env", func(entry *yaml.Node) bool { return replaced[yamldoc.Get(entry, "name").Value] }, append(env, secrets...)),
		yamldoc.Replace(c, "volumeMounts", isOurVolume, mounts))
}

// declaredPorts returns the containers' ports, and those that kubelet calls on.
func declaredPorts(containers []*yaml.Node) (ports []policy.PortRange, err error) {
	for _, c := range containers {
		if c.Kind != yaml.MappingNode {
			return nil, fmt.Errorf("line %d: a container has the wrong form", c.Line)
		}
		var nodes []*yaml.Node
		for _, port := range yamldoc.Get(c, "ports").Content {
			nodes = append(nodes, yamldoc.Get(port, "containerPort"))
		}
		for _, handler := range [][]string{{"livenessProbe"}, {"readinessProbe"}, {"startupProbe"}, {"lifecycle", "postStart"}, {"lifecycle", "preStop"}} {
			for _, action := range []string{"httpGet", "tcpSocket", "grpc"} {
				// A port's name is that of one of the container's own.
				if port := yamldoc.Get(c, append(handler, action, "port")...); port.ShortTag() == "!!int" {
					nodes = append(nodes, port)
				}
			}
		}
		for _, node := range nodes {
			port, err := parseDeclared(node.Value)
			if err != nil {
				return nil, fmt.Errorf("line %d: %w", max(node.Line, c.Line), err)
			}
			ports = append(ports, port)
		}
	}
	return ports, nil
}

// parseDeclared parses a document's port or range, which may end in /tcp or /udp.
func parseDeclared(text string) (policy.PortRange, error) {
	ports, _, _ := strings.Cut(strings.TrimSpace(text), "/")
	parsed, err := policy.ParsePortRange(ports)
	if err != nil || ports == "*" {
		return parsed, fmt.Errorf("%.40q is not a port, so ingress to it cannot be granted", text)
	}
	return parsed, nil
}
