// Package broker is the protocol with which a sandbox's gateway asks its launcher for the secrets
// that change while it runs: logins, and values that come from a command or from a cloud's SDK.
package broker
