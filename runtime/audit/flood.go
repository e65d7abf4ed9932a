package audit

import (
	"hash/maphash"
	"net/netip"
	"path"
	"strings"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"
)

const (
	// Past this rate, decisions like earlier ones are counted, and written every summaryInterval.
	repeatsPerSecond, repeatBurst = 100, 5000
	summaryInterval               = 2 * time.Second
	// maxSummaries is how many kinds of repeat are counted apart, and maxKinds how many are remembered.
	maxSummaries = 256
	maxKinds     = 32768
	// Refusals, and all other records, each have this share of a run's size in the file that is never rotated.
	keptShare = 8
	// One site can have this share of either, so that made-up names below it do not crowd out others.
	siteShare = 64
)

// kind is what decisions that are alike have in common.
type kind struct {
	verdict                                    Verdict
	protocol                                   Protocol
	destination, request, rule, reason, secret string
}

func kindOf(d Decision) kind {
	k := kind{d.Verdict, d.Protocol, d.Destination, "", d.Rule, d.Reason, d.Secret}
	if d.Verdict == Blocked {
		k.request = d.Request
	}
	return k
}

// floodGate decides which decisions get a line of their own, and which lines are kept for good.
type floodGate struct {
	limiter *rate.Limiter
	seed    maphash.Seed
	seen    *simplelru.LRU[uint64, struct{}]
	repeats []Record
	places  map[kind]int

	// room is the size of a share, and used what has been kept, of each share and each site in it.
	room int64
	used map[share]int64
	kept map[uint64]bool
}

type share struct {
	blocked bool
	site    string
}

func newFloodGate(room int64) *floodGate {
	seen, _ := simplelru.NewLRU[uint64, struct{}](maxKinds, nil) // fails only for a size below 1
	return &floodGate{
		limiter: rate.NewLimiter(repeatsPerSecond, repeatBurst), seed: maphash.MakeSeed(), seen: seen, places: map[kind]int{},
		room: room, used: map[share]int64{}, kept: map[uint64]bool{},
	}
}

// passes reports whether d is to be written now. Otherwise it has been counted. A
// new kind always passes, and so do both ends of a flow that lasted.
func (g *floodGate) passes(d Decision) bool {
	k := kindOf(d)
	hash := maphash.Comparable(g.seed, k)
	_, seen := g.seen.Get(hash)
	if g.seen.Add(hash, struct{}{}); !seen || d.Flow != 0 || g.limiter.Allow() {
		return true
	}
	if _, ok := g.places[k]; !ok && len(g.repeats) >= maxSummaries {
		d = Decision{Verdict: d.Verdict, Protocol: d.Protocol, Reason: "repeats of earlier records", Sent: d.Sent, Received: d.Received}
		k = kindOf(d)
	}
	i, ok := g.places[k]
	if !ok {
		first := d
		first.Request, first.Status, first.Error, first.Sent, first.Received = k.request, 0, "", 0, 0
		i, g.places[k], g.repeats = len(g.repeats), len(g.repeats), append(g.repeats, Record{Decision: first})
	}
	r := &g.repeats[i]
	r.Count, r.Sent, r.Received = r.Count+1, r.Sent+d.Sent, r.Received+d.Received
	return false
}

func (g *floodGate) takeRepeats() []Record {
	repeats := g.repeats
	g.repeats = nil
	clear(g.places)
	return repeats
}

// keeps reports whether a line of that size is the first of its kind, and there is room to keep it.
func (g *floodGate) keeps(d Decision, size int) bool {
	hash := maphash.Comparable(g.seed, kindOf(d))
	whole := share{blocked: d.Verdict == Blocked || d.Verdict == Held}
	site := share{whole.blocked, "." + siteOf(d.Host())}
	if g.kept[hash] || g.used[whole]+int64(size) > g.room || g.used[site] > g.room/siteShare {
		return false
	}
	g.kept[hash] = true
	g.used[whole] += int64(size)
	g.used[site] += int64(size)
	return true
}

// siteOf returns a name's last two labels, an address's network, or a file's directory.
func siteOf(host string) string {
	if addr, err := netip.ParseAddr(host); err == nil {
		return netip.PrefixFrom(addr, map[bool]int{true: 16, false: 32}[addr.Is4()]).Masked().String()
	}
	if strings.HasPrefix(host, "/") {
		return path.Dir(host)
	}
	labels := strings.Split(host, ".")
	return strings.Join(labels[max(len(labels)-2, 0):], ".")
}
