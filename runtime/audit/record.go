// Package audit is the record of what sandboxes did on the network, and of what was refused or held in their files.
//
//	gateway: Reporter ──pipe──> shim: Log ──> a directory for each run ──> Runs, Reader
//
// The gateway parses a guest's bytes and has no files, so the shim does the writing,
// and says whose each decision is.
package audit

import (
	"net/netip"
	"strings"
	"time"

	"github.com/agentvm/agentvm/policy"
)

// Version is that of the records' format.
const Version = 1

// Verdict is what a record says happened.
type Verdict string

// The last two are the shim's, and the others a helper's.
const (
	Allowed Verdict = "allowed"
	Blocked Verdict = "blocked"
	// Learned was allowed by the learning mode alone.
	Learned Verdict = "learned"
	// Held is a change to a file that waits for review.
	Held Verdict = "held"
	// Hidden is a file whose credentials the guest did not get.
	Hidden  Verdict = "hidden"
	Started Verdict = "started"
	Changed Verdict = "changed"
)

// Protocol is what was judged: a lookup, a flow or a request.
type Protocol string

// The protocols.
const (
	DNS   Protocol = "dns"
	TCP   Protocol = "tcp"
	UDP   Protocol = "udp"
	ICMP  Protocol = "icmp"
	HTTP  Protocol = "http"
	HTTPS Protocol = "https"
	// File has a container's path as its destination, and a verb as its request.
	File Protocol = "file"
)

// Decision is what the gateway knows of a record.
type Decision struct {
	Verdict  Verdict  `json:"verdict"`
	Protocol Protocol `json:"protocol,omitempty"`
	// Destination is HOST:PORT, or for a lookup or a ping only the host.
	Destination string       `json:"destination"`
	Address     netip.Addr   `json:"address,omitzero"`
	Class       policy.Class `json:"class,omitempty"`
	// Request is a method and a path, and Status the server's answer.
	Request string `json:"request,omitempty"`
	Status  int    `json:"status,omitempty"`
	// Rule decided, and is empty where none did.
	Rule   string `json:"rule"`
	Reason string `json:"reason,omitempty"`
	// Grantable is set for a refusal that an allow rule would end.
	Grantable bool `json:"grantable,omitempty"`
	// Secret holds the names of those that were sent, or that were hidden in a file, joined by commas.
	Secret   string `json:"secret,omitempty"`
	Sent     int64  `json:"bytes_sent"`
	Received int64  `json:"bytes_received"`
	// Error is why something that was allowed failed.
	Error string `json:"error,omitempty"`
	// Flow numbers something that lasted. It has one record that is Open, and one at its end.
	Flow uint64 `json:"flow,omitempty"`
	Open bool   `json:"open,omitempty"`
}

// With returns d with the policy's verdict.
func (d Decision) With(v policy.Verdict) Decision {
	d.Verdict, d.Rule, d.Reason, d.Grantable = Allowed, v.By, "", v.Grantable
	if v.Learned {
		d.Verdict = Learned
	} else if !v.Allowed {
		d.Verdict, d.Reason = Blocked, v.Reason
	}
	return d
}

// Refused returns d blocked for a reason that is no rule's.
func (d Decision) Refused(reason string) Decision { return d.With(policy.Verdict{Reason: reason}) }

// Host returns the destination without its port.
func (d Decision) Host() string {
	if at := strings.LastIndex(d.Destination, ":"); at >= 0 && d.Protocol != DNS && d.Protocol != ICMP && d.Protocol != File {
		return strings.Trim(d.Destination[:at], "[]")
	}
	return d.Destination
}

// Grant returns the narrowest rule that allows the destination, or "" if it has none.
func (d Decision) Grant() string {
	text := d.Destination
	if d.Protocol == UDP || d.Protocol == ICMP || d.Class == policy.Host || d.Class == policy.LinkLocal {
		// No name allows these.
		text = d.Address.String()
		if destination, err := policy.ParseDestination(d.Destination); err == nil && d.Protocol != ICMP {
			text = netip.AddrPortFrom(d.Address, destination.Addr.Port()).String()
		}
	}
	rule, err := policy.ParseRule(text)
	if _, notOne := policy.ParseDestination(text); err != nil || notOne != nil {
		return ""
	}
	return rule.String()
}

// Explain says what was blocked and why, and how to allow it if a rule would.
func (d Decision) Explain() string {
	what := d.Destination
	switch {
	case d.Protocol == DNS:
		what = "the lookup of " + what
	case d.Request != "":
		what = d.Request + " at " + what
	case d.Address.IsValid() && d.Host() != d.Address.String():
		what += " (" + d.Address.String() + ")"
	}
	text := "blocked " + what + ": " + d.Reason
	if rule := d.Grant(); d.Grantable && rule != "" {
		text += "; run `agentvm allow " + rule + "`"
	}
	return text
}

// Subject says whose a record is.
type Subject struct {
	// Namespace and Pod are Kubernetes's. Outside it they are containerd's namespace, and empty.
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
	// Container holds the names of those that were running, joined by commas. They
	// share one network, so the host cannot tell them apart.
	Container string `json:"container"`
	// Sandbox is the id of the first container.
	Sandbox string      `json:"sandbox"`
	Tier    policy.Tier `json:"tier"`
}

// Record is one line of the log.
type Record struct {
	Version int       `json:"v"`
	Time    time.Time `json:"time"`
	// Seq orders a run's records, from 1.
	Seq uint64 `json:"seq"`
	Subject
	Decision
	// Count is set where one record stands for that many decisions of a flood.
	Count int `json:"count,omitempty"`
}

// CommitRequest is the Request of a held change to a ref, an index or other state of a git repository.
const CommitRequest = "commit"
