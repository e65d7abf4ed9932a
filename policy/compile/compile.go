// Package compile writes a plan in the form that a container tool takes: as flags,
// or as a document, which may be one of the user's own with the policy put in.
package compile

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/configfile"
	"github.com/agentvm/agentvm/policy/plan"
)

// Runtime is the name under which containerd knows agentvm.
const Runtime = "io.containerd.agentvm.v2"

// Format is a tool's name.
type Format string

// The formats. The first three are flags.
const (
	Nerdctl    Format = "nerdctl"
	Ctr        Format = "ctr"
	Docker     Format = "docker"
	Kubernetes Format = "kubernetes"
	Compose    Format = "compose"
	OCI        Format = "oci"
	JSON       Format = "json"
)

// FormatNames are those of all formats.
var FormatNames = []string{"nerdctl", "ctr", "docker", "kubernetes", "compose", "oci", "json"}

// ParseFormat checks a format's name.
func ParseFormat(s string) (Format, error) {
	if name := strings.ToLower(s); slices.Contains(FormatNames, name) {
		return Format(name), nil
	}
	return "", fmt.Errorf("unknown format %.40q; the formats are %s", s, strings.Join(FormatNames, ", "))
}

// IsFlags reports whether the format is a command's flags.
func (f Format) IsFlags() bool { return f == Nerdctl || f == Ctr || f == Docker }

// Patches reports whether the format can be put into a document of the user's.
func (f Format) Patches() bool { return f == Kubernetes || f == Compose || f == OCI }

// Job is one compilation.
type Job struct {
	*plan.Plan
	// Document is the text to patch, and DocumentName is empty if there is none.
	Document     []byte
	DocumentName string
	// Only names the containers or services that get the policy's mounts and variables. Empty is all.
	Only []string
	// Command is what a document that is made from nothing runs.
	Command []string
}

// Write returns the job's output, which ends in a newline.
func (f Format) Write(job Job) (string, error) {
	if len(job.Hooks) > 0 && f != JSON {
		return "", job.Settings.Last(policy.KeyStartHook).Source.Errorf("hooks.start is run only by `agentvm run`, and the %s format has no place for it", f)
	}
	if len(job.Ports) > 0 && (f == Ctr || f == OCI) {
		return "", job.Settings.Last(policy.KeyPorts).Source.Errorf("ports: the %s format cannot publish any; network.ingress opens one on the container's address", f)
	}
	switch f {
	case JSON:
		return writePlan(job.Plan)
	case Kubernetes:
		return job.patch(patchManifests)
	case Compose:
		return job.patch(patchCompose)
	case OCI:
		return job.patch(patchOCI)
	default:
		return writeFlags(f, job.Plan)
	}
}

// Notes returns what a user should know of the job in this format.
func (f Format) Notes(job Job) (notes []policy.Note) {
	if image := job.Settings.Last(policy.KeyImage); job.Image != "" && f != JSON && (f.IsFlags() || f == OCI || job.DocumentName != "") {
		notes = append(notes, image.Source.Notef("the image %s is not in the output; the command line or the file names that", job.Image))
	}
	for _, s := range job.Settings.Of(policy.RunKeys...) {
		if s.Source.Layer == policy.FlagLayer {
			notes = append(notes, s.Source.Notef("this counts only for `agentvm run`"))
		}
	}
	if f == Kubernetes && len(job.Mounts) > 0 && job.Tier != policy.Owner {
		notes = append(notes, policy.Note{Message: "the mounts are hostPath volumes, which a node refuses below the owner tier unless its ceiling lists them"})
	}
	if ports := job.Settings.Last(policy.KeyPorts); f == Kubernetes && len(job.Ports) > 0 {
		notes = append(notes, ports.Source.Notef("ports are open on the pod; `kubectl port-forward` brings them to this machine"))
	}
	return notes
}

// patch gives a format the document's text, or nil if it must make one.
func (job Job) patch(write func(Job, []byte) (string, error)) (string, error) {
	if job.DocumentName == "" {
		return write(job, nil)
	}
	text, err := configfile.Text(job.DocumentName, job.Document)
	if err != nil {
		return "", err
	}
	output, err := write(job, append([]byte{}, text...))
	if err != nil {
		return "", fmt.Errorf("%s: %w", job.DocumentName, err)
	}
	return output, nil
}

var errNoImage = errors.New("there is no image to run; give --image, or a file to patch")

// selects reports whether a container is one of [Job.Only], and notes that it was seen.
func (job Job) selects(name string, seen map[string]bool) bool {
	seen[name] = true
	return len(job.Only) == 0 || slices.Contains(job.Only, name)
}

// maxWorkloads bounds the containers or services of one document.
const maxWorkloads = 1000

func checkWorkloads(count int) error {
	if count > maxWorkloads {
		return fmt.Errorf("it has more than %d containers or services", maxWorkloads)
	}
	return nil
}

// errMounted is for a document's own mount, which may be read-only or hold its data.
func errMounted(destination string) error {
	return fmt.Errorf("it has another mount at %q, where the policy has one too; remove either", destination)
}

func (job Job) checkSeen(seen map[string]bool, what string) error {
	for _, name := range job.Only {
		if !seen[name] {
			return fmt.Errorf("it has no %s called %q", what, name)
		}
	}
	if len(seen) == 0 {
		return fmt.Errorf("it has no %s", what)
	}
	return nil
}

// withMarker returns the plan's variables, and the marker of its annotations.
func withMarker(p *plan.Plan, a policy.Annotations) []plan.Variable {
	return append([]plan.Variable{{Name: policy.MarkerVariable, Value: a.Marker()}}, p.Env...)
}

// escapeDollars is for the tools that expand variables in a document's values.
func escapeDollars(s string) string { return strings.ReplaceAll(s, "$", "$$") }

func escapeEach(words []string) []string {
	var escaped []string
	for _, word := range words {
		escaped = append(escaped, escapeDollars(word))
	}
	return escaped
}

func writePlan(p *plan.Plan) (string, error) {
	a, err := p.Annotations(nil)
	if err != nil {
		return "", err
	}
	marked := *p
	marked.Env = withMarker(p, a)
	return indented(struct {
		Version int    `json:"version"`
		Runtime string `json:"runtime"`
		plan.Plan
		Annotations policy.Annotations `json:"annotations"`
	}{1, Runtime, marked, a})
}

func indented[T any](value T) (string, error) {
	text, err := json.MarshalIndent(value, "", "  ")
	return string(text) + "\n", err
}
