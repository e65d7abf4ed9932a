package main

import (
	"context"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/launcher"
	"github.com/agentvm/agentvm/launcher/image"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/policy/layers"
	"github.com/agentvm/agentvm/runtime/audit"
)

// locate finds the project that a command without a sandbox's name is about.
func locate(ctx context.Context) (launcher.Location, error) {
	dirs, err := layers.UserDirs()
	if err != nil {
		return launcher.Location{}, err
	}
	checkout, err := layers.FindCheckout(ctx, dirs)
	if err != nil || layers.HoldsHome(checkout.Top()) {
		return launcher.Location{}, err
	}
	records, _ := project.Store{State: dirs.State}.List() // `agentvm ls` reports damaged ones
	hasRun := slices.ContainsFunc(records, func(r project.Record) bool { return r.Project == checkout.Top() })
	return launcher.Location{Top: checkout.Top(), Owns: checkout.Owns, HasRun: hasRun}, nil
}

// runsAt returns a test for the logs that belong in a location. Those are the project's own
// sandboxes and their builds, or for a project without any, other containers and pods.
func runsAt(here launcher.Location) func(*audit.Run) bool {
	names := project.Names(here.Top)
	return func(r *audit.Run) bool {
		if here.Top == "" {
			return true
		}
		if !project.IsName(r.Sandbox) && !strings.HasPrefix(r.Sandbox, image.BuildPrefix) {
			return !here.HasRun
		}
		return slices.ContainsFunc(names, func(name string) bool {
			return r.Sandbox == name || strings.HasPrefix(r.Sandbox, image.BuildPrefix+name)
		})
	}
}
