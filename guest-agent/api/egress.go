package api

import "net/netip"

// Filter is the guest's own first line against egress that the policy refuses.
type Filter struct {
	// Rules are tried in order, and what none matches is refused.
	Rules []FilterRule
	// Served are the ranges of ports from which peers may be answered.
	Served [][2]uint16
}

// FilterRule has the fields of policy.FilterRule. That package would make the agent slower to load.
type FilterRule struct {
	Prefix  netip.Prefix `json:",omitzero"`
	Port    uint16       `json:",omitzero"`
	OnlyTCP bool         `json:",omitzero"`
	Accept  bool         `json:",omitzero"`
}

// Trust is certificates in PEM.
type Trust struct {
	// Authority signs what the gateway shows for the hosts that it inspects.
	Authority []byte
	// Roots are the node's, for an image that has none.
	Roots []byte
}

// SystemRoots are where distributions keep their root certificates.
var SystemRoots = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
}
