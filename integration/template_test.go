//go:build integration

package integration

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/node"
)

// store is a directory for templates that is one test's own.
type store struct {
	t      *testing.T
	dir    string
	logged int
}

func newStore(t *testing.T, config string) *store {
	t.Helper()
	s := &store{t: t, dir: filepath.Join(t.TempDir(), "cache", "templates"), logged: len(w.Log())}
	must(t, w.SetNodeConfig(fmt.Sprintf("templates.dir = %q\n%s", s.dir, config)))
	return s
}

// expectMade counts the templates that have been made since the last call.
func (s *store) expectMade(want int, after string) {
	s.t.Helper()
	log := w.Log()
	if got := strings.Count(log[s.logged:], "made a template"); got != want {
		s.t.Errorf("after %s, %d templates were made, want %d", after, got, want)
	}
	s.logged = len(log)
}

func (s *store) only() string {
	s.t.Helper()
	files, _ := filepath.Glob(s.dir + "/*.template")
	if len(files) != 1 {
		s.t.Fatalf("the store holds %q", files)
	}
	return files[0]
}

// The nested test host runs this too, under KVM.
func TestCopiesOfATemplateDiffer(t *testing.T) {
	begin(t)
	s := newStore(t, "")
	facts := []string{"time", "boot id", "random bytes", "stack address"}
	const script = `date +%s; cat /proc/sys/kernel/random/boot_id; head -c 16 /dev/urandom | md5sum; grep stack /proc/self/maps`
	seen := map[string]bool{}
	for range 3 {
		before := time.Now().Unix()
		lines := strings.Split(ctr(t, "run", "--rm", "--runtime", agentvm, busybox, "copy", "sh", "-c", script).ok().stdout, "\n")
		if now, _ := strconv.ParseInt(lines[0], 10, 64); now < before || now > time.Now().Unix() {
			t.Errorf("a guest that started at %d has the time %s", before, lines[0])
		}
		for i := 1; i < len(facts); i++ {
			if seen[lines[i]] {
				t.Errorf("two guests have the %s %q", facts[i], lines[i])
			}
			seen[lines[i]] = true
		}
		// So that the template's own time is plainly wrong.
		time.Sleep(2 * time.Second)
	}
	s.expectMade(1, "three starts")
}

func TestConcurrentFirstStartsMakeOneTemplate(t *testing.T) {
	begin(t)
	s := newStore(t, "")
	var starts sync.WaitGroup
	for i := range 5 {
		starts.Go(func() {
			ctr(t, "run", "--rm", "--runtime", agentvm, busybox, fmt.Sprint("first", i), "echo", "up").prints("up")
		})
	}
	starts.Wait()
	s.expectMade(1, "five starts at once")
}

func TestDamagedOrStaleTemplateIsMadeAgain(t *testing.T) {
	begin(t)
	image := filepath.Join(tree(t, nil), "image")
	copyImage := func() { execute(t, nil, "cp", filepath.Join(w.Output, "share/agentvm/guest.cpio"), image).ok() }
	copyImage()
	s := newStore(t, fmt.Sprintf("vm.image = %q", image))
	start := func(made int, after string, flags ...string) {
		t.Helper()
		run(t, append(flags, busybox, "echo", "up")...).prints("up")
		s.expectMade(made, after)
	}
	start(1, "the first start")
	start(0, "nothing")
	for _, damage := range []string{`printf damage | dd of="$0" bs=1M seek=5 conv=notrunc`, `truncate -s 20M "$0"`, `rm -r "$(dirname "$0")"`} {
		execute(t, nil, "sh", "-c", damage, s.only()).ok()
		start(1, damage)
	}
	copyImage()
	start(1, "a new image")
	start(1, "another size", "-m", "500m")
	start(0, "a size near that", "-m", "600m")
}

func TestStartsWithoutTemplates(t *testing.T) {
	begin(t)
	for name, spoil := range map[string]func(s *store){
		"turned off": func(s *store) {
			must(t, w.SetNodeConfig(fmt.Sprintf("templates = { dir = %q, enabled = false }", s.dir)))
		},
		"others can write the store": func(s *store) { execute(t, nil, "mkdir", "-p", "-m", "777", s.dir).ok() },
		"the disk is full": func(s *store) {
			must(t, os.MkdirAll(s.dir, 0o700))
			must(t, unix.Mount("full", s.dir, "tmpfs", 0, "size=1m,mode=0700"))
			t.Cleanup(func() { must(t, unix.Unmount(s.dir, 0)) })
		},
	} {
		s := newStore(t, "")
		spoil(s)
		run(t, busybox, "echo", "up").prints("up")
		if kept, _ := filepath.Glob(s.dir + "/*.[dt]*"); len(kept) > 0 {
			t.Errorf("%s: the store holds %q", name, kept)
		}
	}
}

func TestNoGuestChangesATemplate(t *testing.T) {
	begin(t)
	s := newStore(t, "")
	// The volume has the store under another path.
	alias := t.TempDir()
	must(t, unix.Mount(filepath.Dir(filepath.Dir(s.dir)), alias, "", unix.MS_BIND, ""))
	defer func() { must(t, unix.Unmount(alias, unix.MNT_DETACH)) }()
	const canary = "workload-canary-41d7"
	id := box(t, agentvm, "--privileged", containerProfile, "-e", "CANARY="+canary, "-v", alias+":/v", busybox)
	before, err := os.ReadFile(s.only())
	must(t, err)
	if bytes.Contains(before, []byte(canary)) || bytes.Contains(before, []byte(id)) {
		t.Error("the template holds something of the sandbox that it was made for")
	}
	// Using memory writes to the pages that the guests have in common.
	sh(t, id, "dd if=/dev/zero of=/dev/null bs=300M count=1; echo fine > /v/cache/other").ok()
	for _, attack := range []string{"tee $T", "rm $T", "head -c 1 $T", "touch templates/new.template", "mv templates old", "mv ../cache ../old"} {
		if r := sh(t, id, "cd /v/cache; T=templates/"+filepath.Base(s.only())+"; "+attack); !regexp.MustCompile("not permitted|Permission denied").MatchString(r.stderr) {
			t.Errorf("not refused: %s", r)
		}
	}

	// A guest that took over QEMU would have its descriptors.
	qemu, frozen := process(t, qemuProcess), 0
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", qemu.Pid))
	for _, fd := range descriptors {
		if target, _ := os.Readlink(fd); strings.Contains(target, "template") {
			t.Errorf("QEMU holds %s", target)
		}
	}
	other := box(t, agentvm, busybox)
	for _, p := range w.Processes() {
		for _, theirs := range p.GuestMemoryFiles() {
			for _, ours := range qemu.GuestMemoryFiles() {
				if p.Name == qemuProcess && p.Pid != qemu.Pid && ours.Inode == theirs.Inode {
					frozen++
					execute(t, nil, "dd", "if=/dev/zero", "of="+ours.Path, "count=1", "conv=notrunc").fails("not permitted")
				}
			}
		}
	}
	// The page descriptors, and under emulation the kernel's code.
	if want := map[node.Accelerator]int{node.KVM: 1, node.TCG: 2}[w.Accelerator]; frozen != want {
		t.Errorf("two guests have %d files of memory in common, want %d", frozen, want)
	}
	sh(t, other, "dd if=/dev/zero of=/dev/null bs=300M count=1").ok()
	if after, err := os.ReadFile(s.only()); err != nil || !bytes.Equal(before, after) {
		t.Errorf("the template has changed (%v)", err)
	}
}
