package policy

import (
	"fmt"
	"strings"
)

// MarkerVariable is set in a container's environment beside a compiled policy,
// and lists its annotations. CRI passes variables always and annotations only
// when told to, so the marker shows when a policy was lost on the way.
const MarkerVariable = "AGENTVM_ANNOTATIONS"

// Marker returns the value of the marker that goes with a.
func (a Annotations) Marker() string {
	return strings.ReplaceAll(strings.Join(a.ours(), ","), AnnotationPrefix, "")
}

// CheckMarker fails if the marker in env lists an annotation that a lacks.
func (a Annotations) CheckMarker(env []string) error {
	for _, entry := range env {
		listed, ok := strings.CutPrefix(entry, MarkerVariable+"=")
		if !ok {
			continue
		}
		for _, name := range splitList(listed) {
			if _, ok := a[AnnotationPrefix+name]; !ok {
				return fmt.Errorf("%s says this container has the annotation %.200q, but it did not arrive; "+
					"under Kubernetes, list %q in the runtime handler's pod_annotations",
					MarkerVariable, AnnotationPrefix+name, AnnotationPrefix+"*")
			}
		}
	}
	return nil
}
