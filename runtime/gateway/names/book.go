package names

import (
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/agentvm/agentvm/policy"
)

const (
	// minLifetime is how long an answer counts at least. Clients keep addresses
	// for longer than the few seconds that many zones give.
	minLifetime = 10 * time.Minute
	// The book forgets the least recently used past these bounds.
	maxAddresses       = 16384
	maxNamesPerAddress = 64
)

// book remembers which names resolved to which addresses.
type book struct {
	mu        sync.Mutex
	addresses *simplelru.LRU[netip.Addr, *simplelru.LRU[policy.Name, time.Time]]
}

func newBook() *book {
	return &book{addresses: newLRU[netip.Addr, *simplelru.LRU[policy.Name, time.Time]](maxAddresses)}
}

func newLRU[K comparable, V any](size int) *simplelru.LRU[K, V] {
	lru, _ := simplelru.NewLRU[K, V](size, nil) // fails only for a size below 1
	return lru
}

func (b *book) add(addr netip.Addr, name policy.Name, ttl time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	names, ok := b.addresses.Get(addr)
	if !ok {
		names = newLRU[policy.Name, time.Time](maxNamesPerAddress)
		b.addresses.Add(addr, names)
	}
	names.Add(name, time.Now().Add(max(ttl, minLifetime)))
}

// lookUp returns the names of addr. Those that have expired are also forgotten.
func (b *book) lookUp(addr netip.Addr) (current, expired []policy.Name) {
	b.mu.Lock()
	defer b.mu.Unlock()
	names, ok := b.addresses.Get(addr)
	if !ok {
		return nil, nil
	}
	for _, name := range names.Keys() {
		if expiry, _ := names.Peek(name); time.Now().Before(expiry) {
			current = append(current, name)
		} else {
			expired = append(expired, name)
			names.Remove(name)
		}
	}
	return current, expired
}

func (b *book) all(addr netip.Addr) []policy.Name {
	b.mu.Lock()
	defer b.mu.Unlock()
	if names, ok := b.addresses.Get(addr); ok {
		return names.Keys()
	}
	return nil
}
