package compile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
)

// exposedPorts is where the image specification puts an image's ports in a runtime config.
const exposedPorts = "org.opencontainers.image.exposedPorts"

// object is a JSON object whose other fields, known to us or not, stay as they are.
type object map[string]json.RawMessage

// edit decodes a field, lets change have it, and encodes it again.
func edit[T any](o *object, field string, change func(*T) error) (err error) {
	if *o == nil {
		*o = object{}
	}
	var value T
	if raw, ok := (*o)[field]; ok {
		if err := json.Unmarshal(raw, &value); err != nil {
			return fmt.Errorf("%s: %w", field, err)
		}
	}
	if err = change(&value); err == nil {
		(*o)[field], err = json.Marshal(value)
	}
	return err
}

// add appends values to the array in a field, in place of the items that are old.
func add[T any](o *object, field string, old func(T) bool, values []T) error {
	if len(values) == 0 {
		return nil
	}
	return edit(o, field, func(items *[]json.RawMessage) error {
		*items = slices.DeleteFunc(*items, func(raw json.RawMessage) bool {
			var item T
			return json.Unmarshal(raw, &item) == nil && old(item)
		})
		for _, value := range values {
			raw, err := json.Marshal(value)
			if err != nil {
				return err
			}
			*items = append(*items, raw)
		}
		return nil
	})
}

// patchOCI makes, from nothing, only the fields that the policy sets.
func patchOCI(job Job, text []byte) (string, error) {
	var (
		config object
		a      policy.Annotations
	)
	if text != nil {
		if err := json.Unmarshal(text, &config); err != nil || config["ociVersion"] == nil {
			return "", errors.Join(errors.New("not an OCI runtime config, which is JSON with an ociVersion"), err)
		}
	}
	if err := edit(&config, "annotations", func(own *policy.Annotations) (err error) {
		var ingress []policy.PortRange
		for item := range strings.FieldsFuncSeq((*own)[exposedPorts], func(r rune) bool { return r == ',' }) {
			port, err := parseDeclared(item)
			if err != nil {
				return err
			}
			ingress = append(ingress, port)
		}
		if a, err = job.Annotations(*own, ingress...); err != nil {
			return err
		}
		maps.DeleteFunc(*own, func(name, _ string) bool { return policy.IsAnnotation(name) })
		merged := maps.Clone(a)
		maps.Copy(merged, *own)
		*own = merged
		return nil
	}); err != nil {
		return "", err
	}
	// independent: each edits its own key
	if err := errors.Join(job.addOCIEnv(&config, a), job.addOCIMounts(&config), job.addOCIDevices(&config)); err != nil {
		return "", err
	}
	return indented(config)
}

// addOCIEnv leaves secrets to whoever wrote the config, since a value must never be in the output.
func (job Job) addOCIEnv(config *object, a policy.Annotations) error {
	var entries []string
	names := map[string]bool{}
	for _, v := range withMarker(job.Plan, a) {
		if !v.FromHost {
			entries, names[v.Name] = append(entries, v.Name+"="+v.Value), true
		}
	}
	return edit(config, "process", func(process *object) error {
		return add(process, "env", func(entry string) bool { name, _, _ := strings.Cut(entry, "="); return names[name] }, entries)
	})
}

func (job Job) addOCIMounts(config *object) error {
	var mounts []specs.Mount
	ours := map[string]specs.Mount{}
	for _, m := range job.Mounts {
		ours[m.Destination] = specs.Mount{Destination: m.Destination, Type: "bind", Source: m.Source, Options: []string{"rbind", mode(m)}}
		mounts = append(mounts, ours[m.Destination])
	}
	var clash error
	err := add(config, "mounts", func(old specs.Mount) bool {
		m, ok := ours[path.Clean(old.Destination)]
		if ok && !reflect.DeepEqual(m, old) {
			clash = errMounted(m.Destination)
		}
		return ok
	}, mounts)
	return cmp.Or(err, clash)
}

func (job Job) addOCIDevices(config *object) error {
	if len(job.Devices) == 0 {
		return nil
	}
	var (
		devices []specs.LinuxDevice
		rules   []specs.LinuxDeviceCgroup
	)
	for _, path := range job.Devices {
		var st unix.Stat_t
		if err := unix.Stat(path, &st); err != nil {
			return &os.PathError{Op: "stat", Path: path, Err: err}
		}
		d := specs.LinuxDevice{Path: path, Type: "c", Major: int64(unix.Major(st.Rdev)), Minor: int64(unix.Minor(st.Rdev))}
		if st.Mode&unix.S_IFMT == unix.S_IFBLK {
			d.Type = "b"
		}
		devices = append(devices, d)
		rules = append(rules, specs.LinuxDeviceCgroup{Allow: true, Type: d.Type, Major: &d.Major, Minor: &d.Minor, Access: "rw"})
	}
	return edit(config, "linux", func(linux *object) error {
		return errors.Join( // independent: each edits its own key
			add(linux, "devices", func(d specs.LinuxDevice) bool { return slices.Contains(job.Devices, d.Path) }, devices),
			edit(linux, "resources", func(resources *object) error {
				return add(resources, "devices", func(old specs.LinuxDeviceCgroup) bool {
					return slices.ContainsFunc(rules, func(rule specs.LinuxDeviceCgroup) bool { return reflect.DeepEqual(rule, old) })
				}, rules)
			}))
	})
}
