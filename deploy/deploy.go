// Package deploy holds the files that put agentvm on a node.
package deploy

import (
	_ "embed"
	"fmt"
	"regexp"
)

//go:embed containerd.toml
var handlers []byte

var (
	comment     = regexp.MustCompile(`(?m)^#.*\n`)
	runtimePath = regexp.MustCompile(`(?m)^runtime_path = .*$`)
)

// Handlers returns the runtime handlers of containerd.toml, for the shim at the given path.
func Handlers(shim string) []byte {
	return runtimePath.ReplaceAllLiteral(comment.ReplaceAll(handlers, nil), fmt.Appendf(nil, "runtime_path = %q", shim))
}
