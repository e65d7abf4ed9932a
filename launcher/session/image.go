package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/internal/statefile"
	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/launcher/image"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/compile"
	"github.com/agentvm/agentvm/policy/mirrors"
)

// buildTimeout ends a step whose client has been killed.
const buildTimeout = "2h"

// Base returns the Dockerfile, or else the image, that the nearest layer names.
func (w *Wish) Base() (dockerfile, name string) {
	named := slices.Concat(w.Stack.Layers...).Of(policy.KeyImage, policy.KeyDockerfile)
	if last := named.Last(policy.KeyDockerfile); last.Key != nil && named[len(named)-1] == last {
		return last.Resolved, ""
	}
	return "", cmp.Or(w.Plan.Image, image.Default)
}

// Tools returns what is layered on the base.
func (w *Wish) Tools() (tools []image.Tool) {
	if w.Plan.Settings.IsOn(policy.KeyDocker) {
		tools = append(tools, image.Docker)
	}
	if w.Plan.Settings.IsOn(policy.KeyMise) {
		tools = append(tools, image.Mise)
	}
	if w.Agent.Name != "" {
		tools = append(tools, image.FromNPM(w.Agent.Name, w.Agent.Package))
	}
	// It comes last, so that a project's first LFS file does not have the others installed again.
	if w.usesLFS() {
		tools = append(tools, image.GitLFS)
	}
	return tools
}

func (l *Launcher) image(ctx context.Context, w *Wish) (built image.Image, err error) {
	b := &image.Builder{Engine: l.Engine, For: w.Record.Name(), Fresh: w.Rebuild, Begin: l.UI.Begin, Output: l.UI.Output}
	tools := w.Stack.Checkout.Tools()
	dockerfile, name := w.Base()
	if b.Sandbox = w.buildSandbox(dockerfile != ""); dockerfile == "" {
		built, err = b.Base(ctx, name, tools)
	} else {
		built, err = b.Build(ctx, image.Dockerfile{Path: dockerfile, Context: w.Record.Project, Base: func(name string) (image.Image, error) {
			if err := l.approveBase(w, name); err != nil {
				return image.Image{}, err
			}
			return b.Base(ctx, name, tools)
		}})
	}
	for _, tool := range w.Tools() {
		if err != nil {
			break
		}
		b.Prepare = func(spec *box.Spec) { useMirror(ctx, w, spec, dockerfile == "") }
		built, err = b.With(ctx, built, tool)
	}
	if errors.Is(err, image.ErrStep) && dockerfile != "" {
		err = fmt.Errorf("%w\na build has the run's own egress; `agentvm audit --blocked` shows what it was refused", err)
	}
	return built, err
}

// buildSandbox has no secrets, devices or sockets. A project's steps get a VM, with the run's own
// egress. Where there are none, nothing of the user's is there to leak, and all that is public may be reached.
func (w *Wish) buildSandbox(ofProject bool) box.Spec {
	spec := box.Spec{Runtime: compile.Runtime, Dir: "/", Resources: w.Spec.Resources, Annotations: policy.Annotations{policy.KeyProfile.AnnotationName(): policy.Floor}}
	kept := []string{policy.KeyEgressDeny.AnnotationName(), policy.KeyDNSServers.AnnotationName()}
	if ofProject {
		kept = append(kept, policy.TrustAnnotation)
		for _, key := range []*policy.Key{
			policy.KeyProfile, policy.KeyNetwork, policy.KeyEgressAllow, policy.KeyHTTPGrant, policy.KeyHTTPAllow, policy.KeyHTTPDeny, policy.KeyInspect, policy.KeyDeny,
			policy.KeyHideCredentials, policy.KeyReveal,
		} {
			kept = append(kept, key.AnnotationName())
		}
	} else {
		spec.Annotations[policy.KeyEgressAllow.AnnotationName()] = "*"
	}
	for _, name := range kept {
		if value, ok := w.annotations[name]; ok {
			spec.Annotations[name] = value
		}
	}
	if spec.Annotations[policy.KeyTimeout.AnnotationName()] = buildTimeout; w.Spec.Runtime == box.Runc && !ofProject {
		spec.Runtime, spec.Annotations = box.Runc, nil
	}
	return spec
}

// useMirror has npm fetch from where the user's own does, which may be a private address.
func useMirror(ctx context.Context, w *Wish, spec *box.Spec, mayAllow bool) {
	registry, rule := mirrors.NPMRegistry(ctx, w.Stack.Checkout.Tools())
	if registry == "" {
		return
	}
	if spec.Env = append(slices.Clip(spec.Env), "npm_config_registry="+registry); mayAllow && spec.Annotations != nil {
		spec.Annotations = maps.Clone(spec.Annotations)
		spec.Annotations[policy.KeyEgressAllow.AnnotationName()] += "," + rule
	}
}

// approveBase asks before the host fetches what an agent may have named, with the user's own login and network.
func (l *Launcher) approveBase(w *Wish, name string) error {
	name, err := image.Normalize(name)
	if err != nil {
		return err
	}
	if w.Record.Tier == policy.Untrusted {
		return fmt.Errorf("an untrusted run cannot have the host fetch %s; give it an image with --image", name)
	}
	bases, err := l.Store.Bases(w.Record.Project)
	if errors.Is(err, statefile.ErrDamaged) {
		l.UI.Warn(fmt.Sprintf("%v, so the images that the project's Dockerfile names need approval again", err))
	} else if err != nil || slices.Contains(bases, name) {
		return err
	}
	if err := l.UI.Approve(strings.Join([]string{"by the project's Dockerfile, this machine will:", "  + fetch the image " + name}, "\n")); err != nil {
		return err
	}
	return l.Store.SaveBases(w.Record.Project, append(bases, name))
}
