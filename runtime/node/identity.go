package node

import (
	"bufio"
	"os"
	"slices"
	"strings"
)

// Identity changes when the host boots again, or finds itself on another kind of processor.
func Identity() (string, error) {
	identity, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", err
	}
	cpuinfo, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return "", err
	}
	defer cpuinfo.Close()
	// An empty line ends the first processor.
	for lines := bufio.NewScanner(cpuinfo); lines.Scan() && len(lines.Bytes()) > 0; {
		if name, _, _ := strings.Cut(lines.Text(), ":"); slices.Contains(processorFields, strings.TrimSpace(name)) {
			identity = append(identity, lines.Bytes()...)
		}
	}
	return string(identity), nil
}
