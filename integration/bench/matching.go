package main

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	"github.com/agentvm/agentvm/integration/world"
	"github.com/agentvm/agentvm/policy"
)

const fewRules, manyRules = 10, 10_000

// printMatching times verdicts that no rule decides, so that every kind is looked at.
func printMatching(_ context.Context, _ *world.World, table io.Writer) error {
	fmt.Fprintf(table, "one verdict, median of %d\t%d rules\t%d rules\tratio\n", rounds, fewRules, manyRules)
	name, err := policy.ParseName("a.b.unlisted.test")
	destination := policy.Destination{Name: name, Addr: netip.MustParseAddrPort("203.0.113.1:443"), Class: policy.Public}
	compare(table, "destination", func(count int) func() {
		egress := policy.NewEgress(numbered(policy.KeyEgressAllow, count, "h%d.%d.test", ".h%d.%d.test:22", "10.%d.%d.0/24").Policy().Network)
		return func() { egress.Judge(destination) }
	})
	compare(table, "path", func(count int) func() {
		set := policy.NewPathSet(numbered(policy.KeyDeny, count, "/p/dir%d-%d", "**/name%d-%d", "**/*.%d-%d"))
		return func() { set.Find("/p", "/p/src/package/some_file.go") }
	})
	return err
}

// numbered fills in each of the forms in turn.
func numbered(key *policy.Key, count int, forms ...string) (ss policy.Settings) {
	for i := range count {
		ss = append(ss, policy.Setting{Key: key, Value: fmt.Sprintf(forms[i%len(forms)], i/256, i%256)})
	}
	return ss
}

func compare(table io.Writer, what string, matcher func(rules int) func()) {
	const calls = 100_000
	var times [2][]time.Duration
	judges := [2]func(){matcher(fewRules), matcher(manyRules)}
	for range rounds {
		for i, judge := range judges {
			start := time.Now()
			for range calls {
				judge()
			}
			times[i] = append(times[i], time.Since(start)/calls)
		}
	}
	slices.Sort(times[0])
	slices.Sort(times[1])
	few, many := times[0][rounds/2], times[1][rounds/2]
	fmt.Fprintf(table, "%s\t%s\t%s\t%.2f\n", what, few, many, float64(many)/float64(few))
}
