package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/plan"
	"github.com/agentvm/agentvm/runtime/share/credentials"
)

// judgeFile adds to the policy's verdict on a path what the file server would find in the file. Where no layer mounts
// the project or sets filesystem.hide_credentials, it answers for `agentvm run`, which does both.
func judgeFile(p *plan.Plan, project, path string) (plan.Verdict, error) {
	verdict, setting := p.JudgePath(path), p.Settings.Last(policy.KeyHideCredentials)
	files := p.Settings.Policy().Filesystem
	onHost, m, mounted := p.Locate(path)
	if !mounted {
		m = plan.Mount{Source: project, Destination: project}
	}
	if onHost == m.Source || !policy.Within(m.Source, onHost) || verdict.Access == plan.Denied || setting.Key != nil && !files.HideCredentials {
		return verdict, nil
	}
	var host credentials.Mounted
	for _, other := range append(slices.Clip(p.Mounts), m) {
		host = append(host, other.Source)
	}
	var links credentials.Links
	var volumes []*credentials.Volume
	for _, other := range append(slices.Clip(p.Mounts), m) {
		volumes = append(volumes, links.NewVolume(host, other.Source, other.Destination, files.Reveal))
	}
	for _, volume := range volumes {
		volume.FindLinks(credentials.FullSearch)
	}
	view, err := volumes[len(volumes)-1].Inspect(strings.TrimPrefix(onHost, m.Source))
	if err != nil || !view.Hides() {
		return verdict, err
	}
	access, what := plan.Masked, "the sandbox does not get the real value of "+strings.Join(view.Names(), ", ")
	if view.Denied != "" {
		access, what = plan.Denied, "the file is "+view.Denied
	}
	what += ", by " + policy.KeyHideCredentials.Path
	if setting.Key == nil {
		what += ", which `agentvm run` sets"
	}
	if what += "; --reveal NAME shows it"; !mounted {
		verdict.Reason += fmt.Sprintf("; `agentvm run` mounts the project, and has it %s: %s", access, what)
		return verdict, nil
	}
	return plan.Verdict{Access: access, Reason: what, By: setting}, nil
}
