package held

import "errors"

// IsGone reports whether the project's directory has been removed or replaced, so that none of its changes can be applied.
func (p Project) IsGone() bool {
	top, err := p.open()
	top.Close()
	return errors.Is(err, errGone)
}
