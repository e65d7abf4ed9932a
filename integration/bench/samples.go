package main

import (
	"fmt"
	"slices"
	"time"
)

// samples are measurements of one thing.
type samples []float64

func (s samples) median() float64 { return slices.Sorted(slices.Values(s))[len(s)/2] }

// show gives the median and the spread, with so many decimals.
func (s samples) show(decimals int, unit string) string {
	return fmt.Sprintf("%.*f %s (%.*f to %.*f)", decimals, s.median(), unit, decimals, slices.Min(s), decimals, slices.Max(s))
}

// rate turns the seconds that an amount took into amounts a second.
func (s samples) rate(amount float64) (rates samples) {
	for _, seconds := range s {
		rates = append(rates, amount/seconds)
	}
	return rates
}

// contender is one way to do a job.
type contender struct {
	name string
	// prepare, which may be nil, runs off the clock before each run.
	prepare, run func() error
}

// race returns each contender's seconds. They take turns, so that all meet the same
// load, after a round that only warms caches.
func race(rounds int, contenders ...contender) ([]samples, error) {
	times := make([]samples, len(contenders))
	for round := range rounds + 1 {
		for i, c := range contenders {
			if c.prepare != nil {
				if err := c.prepare(); err != nil {
					return nil, fmt.Errorf("prepare %s: %w", c.name, err)
				}
			}
			start := time.Now()
			if err := c.run(); err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
			if round > 0 {
				times[i] = append(times[i], time.Since(start).Seconds())
			}
		}
	}
	return times, nil
}
