//go:build integration

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The guest keeps looking at the file, so that its name is always in the cache when the host changes it.
func TestOpenIsFreshWhileANameIsCached(t *testing.T) {
	begin(t)
	dir := tree(t, map[string]string{"file": "first\n"})
	guest := connect(t).shell(agentvm, dir)
	guest.ask("while :; do [ -s /v/file ]; done > /dev/null 2>&1 &")
	for i := range 300 {
		text := strings.Repeat(fmt.Sprint(i), 1+i*7%40)
		write(t, dir+[]string{"/file", "/new", "/new"}[i%3], text+"\n")
		switch i % 3 {
		case 1:
			must(t, os.Rename(dir+"/new", dir+"/file"))
		case 2:
			must(t, os.Rename(dir+"/file", dir+"/old"))
			must(t, os.Rename(dir+"/new", dir+"/file"))
		}
		// These are the shell's own, and so come within a millisecond or two.
		if got := guest.ask("read -r line < /v/file; echo $? $line"); got != "0 "+text {
			t.Fatalf("change %d: read %q, want %q", i, got, text)
		}
	}
}

func TestFileThatTheHostKeepsChangingOpens(t *testing.T) {
	begin(t)
	dir := tree(t, map[string]string{"log": "first\n"})
	id := box(t, agentvm, "-v", dir+":/v", busybox)
	log, err := os.OpenFile(dir+"/log", os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	defer log.Close()
	go func() {
		for size, err := int64(6), error(nil); err == nil; size = 6 + (size+1)%100 {
			err = log.Truncate(size)
		}
	}()
	sh(t, id, "exec 3< /v/log; for i in $(seq 500); do read -r line < /v/log && read -r again < /proc/self/fd/3; echo $? $line $again; done | uniq").prints("0 first first")
}

func TestFileThatTheHostRemovesIsLetGo(t *testing.T) {
	begin(t)
	dir := tree(t, map[string]string{"large": "data\n"})
	sh(t, box(t, agentvm, "-v", dir+":/v", busybox), "cat /v/large").prints("data")
	must(t, os.Remove(dir+"/large"))
	eventually(t, "the file server has closed it", func() bool {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", process(t, shareProcess).Pid))
		for _, fd := range descriptors {
			if target, _ := os.Readlink(fd); strings.HasPrefix(target, "/large") {
				return false
			}
		}
		return len(descriptors) > 0
	})
}

func TestWritingTakesSetIDAwayAsUnderRunc(t *testing.T) {
	begin(t)
	compareWithRunc(t, func(runtime string) result {
		return nerdctl(t, runArgs(runtime, busybox, "sh", "-c", `cd /tmp; i=0
			for user in root nobody; do for mode in 6777 2767; do
				for change in 'echo >> f' ': > f' 'truncate -s 1 f' 'fallocate -l 8192 f' 'touch f' 'chown 65534 f' 'cat f'; do
					echo data > f; chown nobody f; chmod $mode f; su $user -c "$change" > /dev/null; stat -c "$user $mode $change: %a" f
				done
			done; done`)...)
	}).ok()
}
