package held

import "errors"

// IsGone reports whether the project's directory has been removed or replaced, so that none of its changes can be applied.
func (p Project) IsGone() bool {
	top, err := p.open()
	top.Close()
	return errors.Is(err, errGone)
}

// Forget drops all that is held for the project, also what needs no review. No sandbox may have it.
func (p Project) Forget() error {
	tree, err := p.tree()
	if err != nil {
		return err
	}
	defer tree.Close()
	var files []string
	if err := tree.Walk("", func(file string, _ State) { files = append(files, file) }); err != nil {
		return err
	}
	for _, file := range files {
		if err := tree.Clear(file); err != nil {
			return err
		}
	}
	return nil
}
