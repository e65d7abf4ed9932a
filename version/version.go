// Package version names the build.
package version

// Version is set by the Makefile.
var Version = "unknown"
