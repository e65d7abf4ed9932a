package home

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"

	"github.com/pelletier/go-toml/v2"

	"github.com/agentvm/agentvm/launcher/inside"
	"github.com/agentvm/agentvm/policy/providers"
)

// Patch changes an agent's settings file, or adds it. With copies, a file that the list lacks starts as the user's own.
func (f *Files) Patch(patch providers.Patch, copies bool) error {
	find := func() int {
		return slices.IndexFunc(f.List, func(file inside.File) bool { return file.Path == patch.Path })
	}
	if copies && find() < 0 {
		if source := f.resolve(patch.Source); source != "" {
			if err := f.walk(patch.Path, source, withoutCredentials); err != nil {
				return err
			}
		}
	}
	file := inside.File{Path: patch.Path, Mode: 0o600, Temporary: true}
	if i := find(); i >= 0 {
		file = f.List[i]
	}
	settings, err := providers.ParseSettings(file.Path, file.Data)
	if err != nil {
		return fmt.Errorf("the sandbox's ~/%s cannot be given your provider's settings: %w", file.Path, err)
	}
	if settings = providers.Merge(settings, patch.Settings); path.Ext(file.Path) == ".toml" {
		file.Data, err = toml.Marshal(settings)
	} else {
		file.Data, err = json.MarshalIndent(settings, "", "  ")
	}
	f.add(file)
	return err
}
