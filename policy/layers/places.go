package layers

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"

	"github.com/agentvm/agentvm/policy"
)

// Place is a file or directory that can hold settings.
type Place struct {
	Role   string `json:"role"`
	Path   string `json:"path"`
	Exists bool   `json:"exists"`
}

// Places lists those that count in the working directory, and reads none of them.
// Where there is no file, it gives the one to make.
func Places(ctx context.Context, node policy.Node) ([]Place, error) {
	dirs, err := UserDirs()
	if err != nil {
		return nil, err
	}
	checkout, err := FindCheckout(ctx, dirs)
	if err != nil {
		return nil, err
	}
	pin, err := FindPin(dirs.Approvals(), checkout)
	if err != nil {
		return nil, err
	}
	places := []Place{{Role: "node config", Path: cmp.Or(node.Path, policy.NodeConfigPath)}}
	for _, dir := range node.Profiles {
		places = append(places, Place{Role: "node profiles", Path: dir})
	}
	places = append(places, Place{Role: "user profiles", Path: dirs.Profiles(node)[0]})
	add := func(layer policy.Layer, dir string, names fileNames, always bool) {
		found, _ := names.find(dir) // `agentvm check` reports that
		if always && !slices.ContainsFunc(found, isEnvFile) {
			found = append(found, filepath.Join(dir, names.env))
		}
		if always && len(found) == 1 {
			found = append(found, filepath.Join(dir, names.stem+".toml"))
		}
		for _, path := range found {
			places = append(places, Place{Role: string(layer) + map[bool]string{true: " env", false: " config"}[isEnvFile(path)], Path: path})
		}
	}
	add(policy.UserLayer, dirs.Config, userFiles, true)
	if pin.Origin != "" {
		add(policy.RepositoryLayer, dirs.Repository(pin.Origin), userFiles, true)
	}
	for _, dir := range checkout.dirs() {
		if !checkout.ignores(dir) {
			add(policy.ProjectLayer, dir, projectFiles, dir == checkout.Root)
		}
	}
	return append(places, Place{Role: "approvals", Path: string(dirs.Approvals())}, Place{Role: "secrets", Path: string(dirs.Secrets())}), nil
}
