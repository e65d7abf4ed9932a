package sandbox

import (
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/guestspec"
	"github.com/agentvm/agentvm/runtime/paths"
	"github.com/agentvm/agentvm/runtime/secrets"
)

// mirrorDir, in a bundle, holds the copies of its volumes with secrets.
const mirrorDir = "agentvm-placeholders"

// secretFile is where on the host a secret's value is.
type secretFile struct {
	name string
	// volume is the mount in which the policy found it.
	volume, file place
}

// touches reports whether a tree shows the file, or can show it under another name.
func (f secretFile) touches(tree place) bool { return tree.holds(f.file) || f.volume.holds(tree) }

// secretGuard knows the secrets' files, and the trees that the guest has been shown.
type secretGuard struct {
	files []secretFile
	shown map[place]showing
}

// showing is the first of a tree: where, and with which secrets hidden in it.
type showing struct {
	destination string
	hidden      []string
}

// mounted is a volume, and its places on the host.
type mounted struct {
	guestspec.Volume
	places []place
	isDir  bool
	// path is the source's, with its links resolved.
	path string
}

func (c *Container) locate(v guestspec.Volume, table mountTable) (m mounted, err error) {
	source, err := c.sandbox.writable.open(c.bundle.Path(v.Source))
	if err != nil {
		return m, err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return m, err
	}
	m = mounted{Volume: v, isDir: info.IsDir()}
	if m.path, err = os.Readlink(paths.OfFD(source.Fd())); err == nil {
		// Nothing may be read, or said, of a path that the tier cannot have.
		err = c.admitSource(source, table, false)
	}
	if err == nil {
		m.places, err = table.places(source)
	}
	return m, err
}

// mirrorSecrets returns, by their indexes, the copies that take the place of the volumes
// through which the guest could read a secret's file.
func (c *Container) mirrorSecrets(volumes []guestspec.Volume, table mountTable) (map[int]*secrets.Mirror, error) {
	inFiles := slices.ContainsFunc(c.sandbox.policy.Secrets, func(s policy.Secret) bool { return len(s.Files) > 0 })
	if !inFiles && (!c.bundle.InPod() || c.sandbox.vault.IsEmpty()) {
		return nil, nil
	}
	var all []mounted
	for _, v := range volumes {
		m, err := c.locate(v, table)
		if err != nil {
			return nil, fmt.Errorf("the mount at %s: %w", v.Destination, err)
		}
		all = append(all, m)
	}
	if err := c.findSecretFiles(all); err != nil {
		return nil, err
	}
	made := map[int]*secrets.Mirror{}
	for _, m := range all {
		mirror, err := c.mirror(m)
		if err != nil {
			return nil, fmt.Errorf("the mount at %s: %w", m.Destination, err)
		}
		if mirror != nil {
			made[m.Index] = mirror
		}
	}
	return made, c.addMirrors(slices.Collect(maps.Values(made)))
}

// findSecretFiles notes those that the container has at the policy's paths.
func (c *Container) findSecretFiles(all []mounted) error {
	guard := &c.sandbox.secretGuard
	for _, secret := range c.sandbox.policy.Secrets {
		found := false
		for _, file := range secret.Files {
			var holder mounted
			for _, m := range all {
				if policy.Within(m.Destination, file) && len(m.Destination) >= len(holder.Destination) {
					holder = m
				}
			}
			if holder.places == nil {
				continue
			}
			f := secretFile{secret.Name, holder.places[0], holder.places[0]}
			f.file.path, found = path.Join(f.file.path, strings.TrimPrefix(file, holder.Destination)), true
			for tree, shown := range guard.shown {
				if f.touches(tree) && !slices.Contains(shown.hidden, f.name) {
					return fmt.Errorf("an earlier container has been shown the secret %s, at %s; list its path there too, and replace the secret", secret.Name, shown.destination)
				}
			}
			if !slices.Contains(guard.files, f) {
				guard.files = append(guard.files, f)
			}
		}
		if len(secret.Files) > 0 && !found && !c.bundle.InPod() {
			return fmt.Errorf("the secret %s is to be in %s, and no mount holds that", secret.Name, secret.Files[0])
		}
	}
	return nil
}

// revision is the directory in which kubelet keeps one version of a volume.
var revision = regexp.MustCompile(`/\.\.\d[^/]*`)

// unrevised returns the place that a file has through its volume's links.
func unrevised(p place) place {
	p.path = path.Join("/", revision.ReplaceAllString(p.path, ""))
	return p
}

// isKubeletsSecret reports whether a volume can be a Kubernetes Secret, or a part of one.
func (m mounted) isKubeletsSecret() bool {
	whole := strings.Contains(m.path, "/volumes/kubernetes.io~secret/") || strings.Contains(m.path, "/volumes/"+projectedPlugin+"/")
	part := strings.Contains(m.path, "/volume-subpaths/") && revision.MatchString(m.places[0].path)
	return (whole || part) && !isAccountToken(specs.Mount{Source: m.path}) && !isNameFile(m.Volume)
}

// mirror returns nil for a volume that the guest may have as it is.
func (c *Container) mirror(m mounted) (*secrets.Mirror, error) {
	s, top := c.sandbox, m.places[0]
	source, trees := c.bundle.Path(m.Source), maps.Clone(s.writable)
	mirror := &secrets.Mirror{
		Path: c.bundle.Path(path.Join(mirrorDir, strconv.Itoa(m.Index))), Destination: m.Destination, Origin: fmt.Sprint(top.major, ":", top.minor, top.path),
		Open: func() (*os.File, error) { return reopen(trees, source, m.path) },
	}
	// The same Secret can be behind any number of a pod's volumes and variables.
	needed, shown := c.bundle.InPod() && m.isKubeletsSecret(), showing{destination: m.Destination}
	for _, f := range s.secretGuard.files {
		if slices.ContainsFunc(m.places[1:], f.touches) || f.touches(top) && m.isDir && !m.ReadOnly {
			return nil, fmt.Errorf("it holds the file of the secret %s, and so must be read-only and small; mount the secret by itself, from outside other volumes", f.name)
		}
		if f.touches(top) {
			needed, shown.hidden = true, append(shown.hidden, f.name)
		}
		if tree, file := unrevised(top), unrevised(f.file); tree.holds(file) {
			within := path.Join(".", strings.TrimPrefix(file.path, tree.path))
			needed, mirror.Files = true, append(mirror.Files, secrets.File{Secret: f.name, Path: within, Origin: path.Join(mirror.Origin, within)})
		}
	}
	for _, tree := range m.places {
		if _, again := s.secretGuard.shown[tree]; !again {
			s.secretGuard.shown[tree] = shown
		}
	}
	if err := s.checkNoSecretAwaited(m); err != nil || !needed {
		return nil, err
	}
	return mirror, nil
}

// reopen opens a source anew, so that a file which has been replaced is followed. A link
// that has come to lead elsewhere is not, because only its first target was admitted.
func reopen(trees writableTrees, source, admitted string) (*os.File, error) {
	file, err := trees.open(source)
	if err != nil {
		return nil, err
	}
	if now, _ := os.Readlink(paths.OfFD(file.Fd())); strings.TrimSuffix(now, " (deleted)") != strings.TrimSuffix(admitted, " (deleted)") {
		file.Close()
		return nil, fmt.Errorf("%s no longer leads to %s", source, admitted)
	}
	return file, nil
}

// checkNoSecretAwaited refuses a Kubernetes Secret that looks like the one which a later
// container will have at the policy's path. It would be too late then.
func (s *Sandbox) checkNoSecretAwaited(m mounted) error {
	if !m.isKubeletsSecret() {
		return nil
	}
	for _, secret := range s.policy.Secrets {
		for _, file := range secret.Files {
			_, absent := os.Lstat(path.Join(m.path, path.Base(file)))
			alike := absent == nil || !m.isDir && path.Base(m.places[0].path) == path.Base(file)
			if alike && !slices.ContainsFunc(s.secretGuard.files, func(f secretFile) bool { return f.name == secret.Name }) {
				return fmt.Errorf("it has a file called %s, which may be the secret %s; list its path in the annotation %[3]sfile.%[2]s, or rename it",
					path.Base(file), secret.Name, policy.AnnotationPrefix)
			}
		}
	}
	return nil
}
