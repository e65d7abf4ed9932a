package policy

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Duration is a length of time that can be written in days.
type Duration time.Duration

const (
	day         = 24 * time.Hour
	maxDuration = 3650 * day
)

var durationSyntax = regexp.MustCompile(`^(?:([0-9]{1,4}(?:\.[0-9]{1,6})?)d)?(.*)$`)

// ParseDuration parses a duration such as "90s", "1h30m" or "7d". A unit is required.
func ParseDuration(s string) (Duration, error) {
	parts := durationSyntax.FindStringSubmatch(strings.ToLower(strings.Join(strings.Fields(s), "")))
	days, _ := strconv.ParseFloat(parts[1], 64) // there may be none
	rest, err := time.ParseDuration(cmp.Or(parts[2], "0s"))
	total := time.Duration(days*float64(day)) + rest
	if err != nil || rest < 0 || total <= 0 || total > maxDuration {
		return 0, fmt.Errorf("%.40q is not a duration such as 90s, 1h30m or 7d, of up to %s", s, Duration(maxDuration))
	}
	return Duration(total), nil
}

// String gives d in the largest unit that divides it.
func (d Duration) String() string {
	for i, unit := range []time.Duration{day, time.Hour, time.Minute, time.Second} {
		if time.Duration(d)%unit == 0 {
			return fmt.Sprintf("%d%c", time.Duration(d)/unit, "dhms"[i])
		}
	}
	return time.Duration(d).String()
}
