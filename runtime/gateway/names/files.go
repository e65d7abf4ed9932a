package names

import (
	"io"
	"iter"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agentvm/agentvm/policy"
)

// maxFileBytes is how much of a hosts file or resolv.conf is read.
const maxFileBytes = 4 << 20

// ResolvConf is what the gateway needs of a pod's resolv.conf.
type ResolvConf struct {
	Servers []netip.Addr
	Search  []policy.Name
}

// maxServers is how many name servers libc uses.
const maxServers = 3

// ReadResolvConf reads a resolv.conf. Like libc it skips what it cannot use.
func ReadResolvConf(file io.ReaderAt) ResolvConf {
	var conf ResolvConf
	for fields := range records(file) {
		switch fields[0] {
		case "nameserver":
			if addr, err := netip.ParseAddr(fields[1]); err == nil && len(conf.Servers) < maxServers {
				conf.Servers = append(conf.Servers, addr.Unmap())
			}
		case "search", "domain":
			conf.Search = parseNames(fields[1:])
		}
	}
	return conf
}

// hosts maps each address of a hosts file to its names.
type hosts map[netip.Addr][]policy.Name

func readHosts(file io.ReaderAt) hosts {
	h := hosts{}
	for fields := range records(file) {
		if addr, err := netip.ParseAddr(fields[0]); err == nil {
			h[addr.Unmap()] = append(h[addr.Unmap()], parseNames(fields[1:])...)
		}
	}
	return h
}

func (h hosts) addressesOf(name policy.Name) (addrs []netip.Addr) {
	for addr, names := range h {
		if slices.Contains(names, name) {
			addrs = append(addrs, addr)
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return addrs
}

// records yields the fields of each line that has two or more before any comment.
func records(file io.ReaderAt) iter.Seq[[]string] {
	text, _ := io.ReadAll(io.NewSectionReader(file, 0, maxFileBytes)) // what is unreadable grants nothing
	return func(yield func([]string) bool) {
		for line := range strings.Lines(string(text)) {
			line, _, _ = strings.Cut(line, "#")
			if fields := strings.Fields(line); len(fields) > 1 && !yield(fields) {
				return
			}
		}
	}
}

func parseNames(words []string) []policy.Name {
	var names []policy.Name
	for _, word := range words {
		if name, err := policy.ParseName(word); err == nil {
			names = append(names, name)
		}
	}
	return names
}

// liveFile is the parsed form of a file that the launcher may rewrite in place,
// as nerdctl does when a peer starts.
type liveFile[T any] struct {
	parse func(io.ReaderAt) T

	mu       sync.Mutex
	file     *os.File
	modified time.Time
	parsed   T
}

// set takes file.
func (l *liveFile[T]) set(file *os.File) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.file.Close()
	l.file, l.modified = file, time.Time{}
}

// get returns the zero T until there is a file.
func (l *liveFile[T]) get() T {
	l.mu.Lock()
	defer l.mu.Unlock()
	if info, err := l.file.Stat(); err == nil && !info.ModTime().Equal(l.modified) {
		l.parsed, l.modified = l.parse(l.file), info.ModTime()
		// A second write within the same clock tick would not change the time.
		if time.Since(l.modified).Abs() < 100*time.Millisecond {
			l.modified = time.Time{}
		}
	}
	return l.parsed
}
