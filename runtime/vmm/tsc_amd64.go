package vmm

import "time"

// readTSC returns the processor's time stamp counter.
func readTSC() uint64

// tscKHz measures the rate of the host's time stamp counter.
func tscKHz() uint64 {
	first, began := sampleTSC()
	time.Sleep(10 * time.Millisecond)
	last, ended := sampleTSC()
	return uint64(float64(last-first) / ended.Sub(began).Seconds() / 1000)
}

// sampleTSC reads the counter and the clock together. Of several tries it keeps
// the quickest, which the scheduler did not interrupt.
func sampleTSC() (count uint64, at time.Time) {
	quickest := ^uint64(0)
	for range 16 {
		before := readTSC()
		now := time.Now()
		if took := readTSC() - before; took < quickest {
			quickest, count, at = took, before+took/2, now
		}
	}
	return count, at
}
