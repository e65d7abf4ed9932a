package policy

import (
	"fmt"
	"strings"
)

// undoOff is the value of [KeyUndo] that keeps no journal.
const undoOff = "off"

var undoType = &Type{parse: parseUndo, amount: func(s string) int64 {
	size, _ := ParseSpace(s) // 0 if it is off
	return int64(size)
}}

func parseUndo(s string) (string, error) {
	if word := strings.ToLower(s); word == undoOff || word == "false" {
		return undoOff, nil
	}
	size, err := ParseSpace(s)
	if err != nil {
		return "", fmt.Errorf("%w; or write %s", err, undoOff)
	}
	return size.String(), nil
}
