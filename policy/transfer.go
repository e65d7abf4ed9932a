package policy

import "slices"

// noMethod is one that no request can have.
const noMethod = "(none)"

// WithTransferHosts returns n with more hosts that can be looked up and connected to. Unless
// other rules open them, they are inspected and take only what [Egress.JudgeTransfer] is asked about.
func (n Network) WithTransferHosts(hosts []Rule) Network {
	n.GrantedRequests = slices.Clip(n.GrantedRequests)
	for _, host := range hosts {
		n.GrantedRequests = append(n.GrantedRequests, RequestRule{methods: []string{noMethod}, host: host})
	}
	return n
}

// JudgeTransfer is [Egress.JudgeRequest] for a request that a forge has told the guest to make.
// It needs no grant. The other request rules and the ceiling still apply.
func (e *Egress) JudgeTransfer(d Destination, method, path string) Verdict {
	withoutGrants := *e
	withoutGrants.granted = grantSet{}
	return withoutGrants.JudgeRequest(d, method, path)
}
