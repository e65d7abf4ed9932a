package launcher

import (
	"fmt"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// member is a running container of a sandbox. Only a pod's have names.
type member struct {
	id, name string
	user     specs.User
}

func (s *Sandbox) addMember(id string, spec *specs.Spec) {
	if spec.Annotations["io.kubernetes.cri.container-type"] != "sandbox" && spec.Process != nil {
		s.containers = append(s.containers, member{id, spec.Annotations["io.kubernetes.cri.container-name"], spec.Process.User})
	}
}

// member returns the container of that name, or without a name the only one.
func (s *Sandbox) member(name string) (member, error) {
	var names []string
	for _, m := range s.containers {
		if name == "" && len(s.containers) == 1 || name != "" && name == m.name {
			return m, nil
		}
		names = append(names, m.name)
	}
	switch {
	case name != "":
		return member{}, fmt.Errorf("%s has no running container called %q", s.Name, name)
	case len(names) == 0:
		return member{}, fmt.Errorf("%s has no running container", s.Name)
	}
	return member{}, fmt.Errorf("say which container of %s, with --container: %s", s.Name, strings.Join(names, ", "))
}
