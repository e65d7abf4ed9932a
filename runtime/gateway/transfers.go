package gateway

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/agentvm/agentvm/policy"
)

// maxTransferHosts bounds the storage hosts that Git LFS servers can name to one sandbox.
const maxTransferHosts = 32

// egressRules holds the rules in force: the policy's, and those for the hosts of Git LFS transfers.
type egressRules struct {
	current atomic.Pointer[policy.Egress]

	// mu guards the fields below, and stores to current.
	mu            sync.Mutex
	network       policy.Network
	transferHosts []policy.Rule
}

// Load returns the rules in force.
func (e *egressRules) Load() *policy.Egress { return e.current.Load() }

func (e *egressRules) setNetwork(n policy.Network) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.network = n
	e.current.Store(policy.NewEgress(n.WithTransferHosts(e.transferHosts)))
}

func (e *egressRules) openForTransfers(host policy.Rule) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if slices.Contains(e.transferHosts, host) {
		return nil
	}
	if len(e.transferHosts) == maxTransferHosts {
		return fmt.Errorf("the sandbox has been sent to %d Git LFS storage hosts already", maxTransferHosts)
	}
	e.transferHosts = append(e.transferHosts, host)
	e.current.Store(policy.NewEgress(e.network.WithTransferHosts(e.transferHosts)))
	return nil
}
