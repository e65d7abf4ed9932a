// Package lazy puts off work until its first use. Every helper process of every sandbox initialises
// all the packages of the shim, so what a package builds at start takes memory in each of them.
package lazy

import (
	"regexp"
	"sync"
)

// Regexp returns a function that compiles the pattern at its first call, and panics if that is not valid.
func Regexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
