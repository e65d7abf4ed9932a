package policy

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Size is a number of bytes.
type Size int64

// Units of Size.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// The bounds of a VM.
const (
	MinMemory = 128 * MiB
	MaxMemory = TiB
	MaxCPUs   = 64
)

const unitLetters = "KMGT"

var sizeSyntax = regexp.MustCompile(`^(?i)([0-9]{1,13}(?:\.[0-9]{1,6})?) *([KMGT])(?:i?B|i)?$`)

// ParseSize parses a VM's memory, or a disk's size, such as "512M" or "1.5G",
// to whole MiB. Units are powers of 1024 however they are spelt, and one is required.
func ParseSize(s string) (Size, error) { return parseSize(s, MinMemory, MaxMemory) }

// ParseSpace parses room for files, which has wider bounds.
func ParseSpace(s string) (Size, error) { return parseSize(s, MiB, 1000*TiB) }

func parseSize(s string, least, most Size) (Size, error) {
	m := sizeSyntax.FindStringSubmatch(strings.TrimSpace(s))
	if m == nil {
		return 0, fmt.Errorf("%.40q is not a size with a unit, such as 512M or 8G", s)
	}
	n, err := strconv.ParseFloat(m[1], 64)
	n *= float64(KiB << (10 * max(0, strings.Index(unitLetters, strings.ToUpper(m[2])))))
	if err != nil || n < float64(least) || n > float64(most) {
		return 0, fmt.Errorf("%q is not between %s and %s", s, least, most)
	}
	return Size(n) / MiB * MiB, nil
}

// ParseCPUs parses a VM's number of CPUs.
func ParseCPUs(s string) (int, error) {
	n, err := strconv.Atoi(s)
	if err != nil || n < 1 || n > MaxCPUs {
		return 0, fmt.Errorf("%.40q is not a whole number from 1 to %d", s, MaxCPUs)
	}
	return n, nil
}

// String gives s in the largest unit that divides it.
func (s Size) String() string {
	unit := ""
	for i := 0; i < len(unitLetters) && s != 0 && s%1024 == 0; i++ {
		s, unit = s/1024, unitLetters[i:i+1]
	}
	return strconv.FormatInt(int64(s), 10) + unit
}

// RoundUp returns the least multiple of unit that is not below s.
func (s Size) RoundUp(unit Size) Size { return (s + unit - 1) / unit * unit }
