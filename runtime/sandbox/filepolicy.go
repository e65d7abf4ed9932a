package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/lazy"
	"github.com/agentvm/agentvm/runtime/guestspec"
	"github.com/agentvm/agentvm/runtime/paths"
	"github.com/agentvm/agentvm/runtime/share"
	"github.com/agentvm/agentvm/runtime/share/exportfs"
)

// view is a tree of the host at a path of some container. The guest can reach every export,
// so a pattern must cover its files in each view that shows them.
type view struct {
	place       place
	destination string
	// holds is set for a directory in which changes can be held.
	holds bool
	// stores are the patterns for the node's templates and undo journals, joined by NUL, so that views can be compared.
	stores string
}

// worktreeCheckout matches the clone that `agentvm run --worktree` works in.
var worktreeCheckout = lazy.Regexp(`/agentvm/worktrees/[^/]+$`)

// sandboxHome matches a home that `agentvm run` keeps.
var sandboxHome = regexp.MustCompile(`/agentvm/homes/v1/[^/]+$`)

// exportUnderPolicy returns the volume's path in the guest.
func (c *Container) exportUnderPolicy(ctx context.Context, v guestspec.Volume, tree share.Tree, table mountTable, places []place) (string, error) {
	options, shown, err := c.volumePolicy(v, tree.Source, table, places)
	if err != nil {
		return "", err
	}
	if options.Undo, err = c.journalVolume(ctx, v, tree.Access, options); err != nil {
		return "", err
	}
	tree.Policy = options
	e, err := c.exportView(ctx, tree, shown)
	if err != nil {
		return "", err
	}
	return e.guestPath(), nil
}

// volumePolicy returns what the file server is to be told of a volume, but for the rules.
func (c *Container) volumePolicy(v guestspec.Volume, source *os.File, table mountTable, places []place) (o exportfs.Options, shown *view, err error) {
	s, files := c.sandbox, c.sandbox.policy.Filesystem
	info, statErr := source.Stat()
	hostPath, err := os.Readlink(paths.OfFD(source.Fd()))
	if err := errors.Join(statErr, err); err != nil {
		return o, nil, err
	}
	o = exportfs.Options{Destination: v.Destination, Quota: s.diskQuota()}
	// No program of the host's works in what the launcher made for the container, and what is held would not travel with it.
	if pod, ok := subPathOwner(c.bundle, hostPath); ok {
		origin, _ := table.subPathOrigin(source, pod, nil) // a host path's has none
		hostPath = cmp.Or(origin, hostPath)
	}
	isHome := !c.bundle.InPod() && sandboxHome.MatchString(hostPath)
	isOwn := isHome || ownSources(c.bundle).MatchString(hostPath)
	if info.IsDir() {
		o.HostPath, o.Quota = hostPath, exportfs.Quota{Pool: fmt.Sprint(places[0].major, places[0].minor, places[0].path), Bytes: int64(files.Quota), Key: policy.KeyQuota.Path}
	}
	if !isOwn {
		o.Protections, o.Undo = files.Protections(), &exportfs.Undo{HostPath: hostPath}
		// A file that is mounted by itself has been granted by name.
		o.HideCredentials, o.Reveal = files.HideCredentials && info.IsDir(), files.Reveal
		o.IsCheckout = worktreeCheckout().MatchString(hostPath)
	}
	if files.KeepOwner && (!isOwn || isHome) && !isNameFile(v) {
		o.Owner = c.mapOwner(info.Sys().(*syscall.Stat_t))
	}
	if store := s.node.HeldDir; policy.Within(hostPath, store) && (len(o.Protections) > 0 || o.HideCredentials) && !v.ReadOnly {
		return o, nil, fmt.Errorf("it holds %s, where the sandbox could change what waits for review", store)
	}
	holds := info.IsDir() && !isOwn && len(o.Protections)+len(files.Hold) > 0 || o.HideCredentials
	stores := slices.Concat(storeIn(s.node.TemplateDir, v.Destination, hostPath, table, places[0]), storeIn(s.node.Undo.Dir, v.Destination, hostPath, table, places[0]))
	shown = &view{places[0], v.Destination, holds, strings.Join(stores, "\x00")}
	if !slices.Contains(s.views, *shown) {
		s.views = append(s.views, *shown)
	}
	return o, shown, nil
}

// mapOwner has the container's user stand for a volume's owner.
func (c *Container) mapOwner(volume *syscall.Stat_t) *exportfs.Owner {
	user := c.bundle.Spec.Process.User
	owner := &exportfs.Owner{Host: fuse.Owner{Uid: volume.Uid, Gid: volume.Gid}, Guest: fuse.Owner{Uid: user.UID, Gid: user.GID}}
	c.mapsOwner = c.mapsOwner || owner.Host != owner.Guest
	return owner
}

// rulesOf returns the patterns that cover a view's files, under any of their paths.
func (s *Sandbox) rulesOf(v view) exportfs.Rules {
	files := s.policy.Filesystem
	through := func(patterns []string) (found []string) {
		for _, text := range patterns {
			pattern, _ := policy.ParsePattern(text) // it has been checked
			if len(pattern.Through(v.destination, v.destination, v.destination)) > 0 {
				found = append(found, text)
			}
			for _, other := range s.views {
				for _, p := range v.through(other, pattern) {
					found = append(found, p.String())
				}
			}
		}
		return found
	}
	var programs []string
	for _, dir := range files.Execute {
		programs = append(programs, policy.QuotePattern(dir))
	}
	denied := append(through(files.Deny), strings.FieldsFunc(v.stores, func(r rune) bool { return r == 0 })...)
	return exportfs.Rules{Deny: denied, Protect: through(files.Protect), Hold: through(files.Hold), NoExec: len(programs) > 0, Execute: through(programs)}
}

// through returns the patterns that cover in v what one covers in another view of the same files.
func (v view) through(other view, pattern policy.Pattern) []policy.Pattern {
	below := func(outer, inner view) string {
		return path.Join(outer.destination, strings.TrimPrefix(inner.place.path, outer.place.path))
	}
	switch {
	case other.place.holds(v.place) && v.place.holds(other.place) && other.destination == v.destination:
	case other.place.holds(v.place):
		return pattern.Through(other.destination, below(other, v), v.destination)
	case v.place.holds(other.place):
		return pattern.Through(other.destination, other.destination, below(v, other))
	}
	return nil
}

// updateRules gives each export the patterns of the views that have been added since it was made.
func (s *Sandbox) updateRules(ctx context.Context) error {
	for _, e := range s.exports {
		if e.view == nil {
			continue
		}
		if rules := s.rulesOf(*e.view); !reflect.DeepEqual(rules, e.rules) {
			if err := s.share.SetRules(ctx, e.name, rules); err != nil {
				return err
			}
			e.rules = rules
		}
	}
	return nil
}

// patternsOnly is for a tree that is no volume of the host's.
func (s *Sandbox) patternsOnly(destination string) exportfs.Options {
	rules := s.rulesOf(view{place: place{major: -1}, destination: destination})
	return exportfs.Options{Destination: destination, Rules: exportfs.Rules{Deny: rules.Deny, Protect: rules.Protect}}
}

// rootPolicy applies the patterns that are for no volume to the image's files.
func (c *Container) rootPolicy(plan *guestspec.Plan) exportfs.Options {
	inImage := func(patterns []string) []string {
		return slices.DeleteFunc(slices.Clone(patterns), func(text string) bool {
			pattern, _ := policy.ParsePattern(text) // it has been checked
			return pattern.Fixed() == "" || slices.ContainsFunc(plan.Volumes, func(v guestspec.Volume) bool { return policy.Within(v.Destination, pattern.Fixed()) })
		})
	}
	files := c.sandbox.policy.Filesystem
	return exportfs.Options{Quota: c.sandbox.diskQuota(), Rules: exportfs.Rules{Deny: inImage(files.Deny), Protect: inImage(files.Protect)}}
}

func (s *Sandbox) diskSize() policy.Size {
	return cmp.Or(s.policy.Filesystem.DiskSize, s.node.DiskSize)
}

// diskQuota is shared by the containers' roots, and the files that are mounted by themselves.
func (s *Sandbox) diskQuota() exportfs.Quota {
	return exportfs.Quota{Pool: "disk", Bytes: int64(s.diskSize()), Key: policy.KeyDiskSize.Path}
}

// addTmp gives /tmp a directory of its own on the host, if its size is bounded and the launcher mounts nothing there.
func (c *Container) addTmp(ctx context.Context, plan *guestspec.Plan) error {
	const tmp = "/tmp"
	size := c.sandbox.policy.Filesystem.TmpSize
	if size == 0 || c.bundle.IsPause() || slices.ContainsFunc(plan.Spec.Mounts, func(m specs.Mount) bool { return path.Join("/", m.Destination) == tmp }) {
		return nil
	}
	// The outer one keeps the host's users out.
	outer := c.bundle.Path("work/agentvm-tmp")
	if err := os.MkdirAll(outer+tmp, 0o700); err != nil {
		return err
	}
	if err := os.Chmod(outer+tmp, fs.ModeSticky|0o777); err != nil {
		return err
	}
	dir, err := os.Open(outer + tmp)
	if err != nil {
		return err
	}
	defer dir.Close()
	options := c.sandbox.patternsOnly(tmp)
	options.Quota = exportfs.Quota{Pool: tmp, Bytes: int64(size), Key: policy.KeyTmpSize.Path}
	source, err := c.export(ctx, share.Tree{Source: dir, Policy: options})
	plan.Spec.Mounts = slices.Insert(plan.Spec.Mounts, 0, specs.Mount{Destination: tmp, Type: "bind", Source: source, Options: []string{"rbind", "nodev"}})
	return err
}

// limitExecution has the guest's kernel refuse the programs in volumes that the policy does not list.
func (c *Container) limitExecution(plan *guestspec.Plan) {
	listed := c.sandbox.policy.Filesystem.Execute
	for _, v := range plan.Volumes {
		mount := &plan.Spec.Mounts[v.Index]
		// One that holds a listed path is left to the host.
		if len(listed) > 0 && !slices.ContainsFunc(listed, func(dir string) bool { return policy.Within(dir, v.Destination) || policy.Within(v.Destination, dir) }) {
			mount.Options = append(mount.Options, "noexec")
		}
	}
}

// steadyGit keeps git from reading every file again because its index has the host's owner for it.
func (c *Container) steadyGit(process *specs.Process) {
	if c.mapsOwner && !supplies(process.Env, "GIT_CONFIG_COUNT") {
		process.Env = append(process.Env, "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=core.checkStat", "GIT_CONFIG_VALUE_0=minimal")
	}
}
