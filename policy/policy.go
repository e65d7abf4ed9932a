// Package policy says what a sandbox may do: the schema, profiles, trust tiers,
// annotations, and the matchers for network destinations and paths.
//
//	files, flags, annotations ──> Settings ──Merge──> Settings ──Ceiling.Limit──> Policy
//
// A [Setting] is one line of a policy and knows where it came from, so that it can
// be explained and approved. A [Policy] is what the runtime works from.
//
// The packages here enforce nothing, and import nothing else of agentvm's, so that
// the command line and the runtime come to the same verdicts.
package policy

import (
	"slices"
	"time"
)

// Policy is the parsed form of merged settings. The zero value grants nothing.
type Policy struct {
	Filesystem Filesystem
	Network    Network
	Resources  Resources
	Devices    Devices
	// Timeout is how long the sandbox may run. Zero is for ever.
	Timeout time.Duration
}

// Filesystem says what the guest may do in its volumes.
type Filesystem struct {
	// Setuid lets the guest leave set-ID files and file capabilities there.
	Setuid bool
	// WritableSubmounts leaves the mounts below a read-only volume as they are on
	// the host, which is what runc does.
	WritableSubmounts bool
	// KeepOwner has the container's user stand for each volume's owner.
	KeepOwner bool
	// Deny, Protect and Hold are patterns of the container's paths. If there are any paths in Execute, only they hold programs.
	Deny, Protect, Hold, Execute []string
	// Lifted are the bundled protections that do not apply.
	Lifted []string
	// HideCredentials masks or denies the untracked credentials in volumes, but for the variables and files in Reveal.
	HideCredentials bool
	Reveal          []string
	// Quota is for each volume, TmpSize for /tmp, and DiskSize for the rest. Zero sets none.
	Quota, TmpSize, DiskSize Size
	// Undo bounds what the undo journal keeps of one run. Zero keeps no journal.
	Undo Size
}

// Network holds the network grants.
type Network struct {
	// Classes are reachable on every port.
	Classes     []Class
	Allow, Deny []Rule
	// GrantedRequests open their hosts, for those requests alone and with no credential but the sandbox's own.
	// A host that Allow or Classes open too has neither limit.
	GrantedRequests []RequestRule
	// AllowRequests and DenyRequests narrow what may be asked of a host.
	AllowRequests, DenyRequests []RequestRule
	// Inspect leaves only HTTP and HTTPS, and has each request checked.
	Inspect bool
	// Learn lets through what is public and not denied.
	Learn bool
	// DNSServers take the place of the pod's. Each has one host and one port.
	DNSServers []Rule
	// Ingress is the ports that peers may reach.
	Ingress []PortRange
	// Ceiling, if there is one, must allow a destination too.
	Ceiling *NetworkCeiling
}

// NetworkCeiling is the egress that a tier may have.
type NetworkCeiling struct {
	Tier          Tier
	Classes       []Class
	Allow         []Rule
	AllowRequests []RequestRule
	// GrantedRequests are as in [Network].
	GrantedRequests []RequestRule
}

func (c *NetworkCeiling) network() Network {
	return Network{Classes: c.Classes, Allow: c.Allow, AllowRequests: c.AllowRequests, GrantedRequests: c.GrantedRequests}
}

// Reachable returns the rules of Allow, and those for the hosts of GrantedRequests.
func (n Network) Reachable() []Rule {
	rules, seen := slices.Clone(n.Allow), map[Rule]bool{}
	for _, r := range n.GrantedRequests {
		if !seen[r.host] {
			seen[r.host], rules = true, append(rules, r.host)
		}
	}
	return rules
}

// Resources size the VM. Zero leaves a value to the container's limits and the node.
type Resources struct {
	CPUs   int
	Memory Size
}

// Policy parses settings that have been expanded and merged.
func (ss Settings) Policy() Policy {
	return Policy{
		Filesystem: Filesystem{
			Setuid: ss.Has(KeySetuid, on), WritableSubmounts: ss.Has(KeyWritableSubmounts, on), KeepOwner: ss.Has(KeyKeepOwner, on),
			Deny: ss.Values(KeyDeny), Protect: ss.Values(KeyProtect), Hold: ss.Values(KeyHold), Execute: ss.Values(KeyExecute), Lifted: ss.Values(KeyLift),
			HideCredentials: ss.Has(KeyHideCredentials, on), Reveal: ss.Values(KeyReveal), Undo: Size(ss.Last(KeyUndo).Amount()),
			Quota: Size(ss.Last(KeyQuota).Amount()), TmpSize: Size(ss.Last(KeyTmpSize).Amount()), DiskSize: Size(ss.Last(KeyDiskSize).Amount()),
		},
		Network: Network{
			Classes: parsed(ss, KeyNetwork, parseClass),
			Allow:   parsed(ss, KeyEgressAllow, ParseRule),
			Deny:    parsed(ss, KeyEgressDeny, ParseRule),
			Ingress: parsed(ss, KeyIngress, ParsePortRange),

			GrantedRequests: parsed(ss, KeyHTTPGrant, ParseRequestRule),
			AllowRequests:   parsed(ss, KeyHTTPAllow, ParseRequestRule),
			DenyRequests:    parsed(ss, KeyHTTPDeny, ParseRequestRule),
			DNSServers:      parsed(ss, KeyDNSServers, ParseRule),
			Inspect:         ss.Has(KeyInspect, on),
			Learn:           ss.Has(KeyLearn, on),
		},
		Resources: Resources{CPUs: int(ss.Last(KeyCPUs).Amount()), Memory: Size(ss.Last(KeyMemory).Amount())},
		Devices:   Devices{Allow: ss.Of(KeyDevices), Sockets: ss.Of(KeySockets)},
		Timeout:   time.Duration(ss.Last(KeyTimeout).Amount()),
	}
}

// parsed leaves out what parse refuses. Of checked values that is only "none",
// which is no class.
func parsed[T any](ss Settings, key *Key, parse func(string) (T, error)) []T {
	var values []T
	for _, s := range ss.Of(key) {
		if value, err := parse(s.Value); err == nil {
			values = append(values, value)
		}
	}
	return values
}
