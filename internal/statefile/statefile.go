// Package statefile reads agentvm's records: JSON objects whose "version" is that of their format.
package statefile

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
)

// ErrDamaged is in the error for a file that is no record. The caller adds what to do about it.
var ErrDamaged = errors.New("is damaged")

// Damaged returns the error for such a file.
func Damaged(path string) error { return fmt.Errorf("%s %w", path, ErrDamaged) }

// Read returns the record at path, which must have that version. The error for a newer one is
// no [ErrDamaged], since that file must not be overwritten.
func Read[T any](path string, version int) (T, error) {
	var (
		record, none T
		header       struct{ Version int }
	)
	data, err := os.ReadFile(path)
	if err != nil {
		return none, err
	}
	if json.Unmarshal(data, &header) == nil && header.Version > version {
		return none, Newer(path, header.Version, version)
	}
	if header.Version != version || json.Unmarshal(data, &record) != nil {
		return none, Damaged(path)
	}
	return record, nil
}

// Newer returns the error for a file whose format is of a later release.
func Newer(path string, has, known int) error {
	return fmt.Errorf("%s has the format %d, of a newer agentvm, and this one reads %d; upgrade agentvm", path, has, known)
}
