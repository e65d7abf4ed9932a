// Package integration tests agentvm on real VMs, through real containerd, ctr
// and nerdctl, in a private world. `make integration` runs it.
//
// Where no policy is involved, a test runs the same case under runc and compares.
package integration
