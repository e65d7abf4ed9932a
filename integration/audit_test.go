//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentvm/agentvm/integration/world"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
)

func records(t *testing.T, sandbox string) (all []audit.Record) {
	t.Helper()
	for line := range strings.Lines(cli(t, "audit", "--json", sandbox).ok().stdout) {
		var r audit.Record
		must(t, json.Unmarshal([]byte(line), &r))
		all = append(all, r)
	}
	return all
}

func summary(r audit.Record) string {
	return strings.TrimSpace(fmt.Sprint(r.Verdict, " ", r.Protocol, " ", r.Destination, " ", r.Rule, " ", r.Secret))
}

// expectRecords waits for records, each as "VERDICT PROTOCOL DESTINATION RULE SECRET", and returns all.
func expectRecords(t *testing.T, sandbox string, want ...string) (all []audit.Record) {
	t.Helper()
	if err := world.Eventually(t.Context(), 20*time.Second, func() error {
		all = records(t, sandbox)
		for _, line := range want {
			if !slices.ContainsFunc(all, func(r audit.Record) bool { return summary(r) == line }) {
				return fmt.Errorf("no record is %q", line)
			}
		}
		return nil
	}); err != nil {
		t.Errorf("%v:\n%.5000s", err, cli(t, "audit", sandbox).stdout)
	}
	return all
}

func TestAuditLog(t *testing.T) {
	begin(t)
	followed := filepath.Join(t.TempDir(), "followed")
	follower := exec.CommandContext(t.Context(), "sh", "-c", `exec agentvm audit --follow --blocked audited > "$0"`, followed)
	must(t, follower.Start())
	defer func() { _, _ = follower.Process.Kill(), follower.Wait() }()

	run(t, "--name", "audited", "--dns-search", "corp.test", "--dns-search", "x.corp.test", "--dns-option", "ndots:5",
		"-e", "KEY="+madeUpKey(""), annotation("secret.KEY", "api.test"), annotation("egress.allow", "api.test,.wild.test,git.test:22"), tools, "sh", "-c", ask+`
		ask -d 12345 'https://api.test/sum?private=1'; curl -s 'a.wild.test/noise?bytes=100000' > /dev/null
		curl -s other.test; curl -s git.test; curl -s internal.wild.test; curl -s 203.0.113.99:8080; curl -s pastebin.com
		sleep 600 | nc git.test 22 > /tmp/ssh & until [ -s /tmp/ssh ]; do sleep 0.1; done`).ok()

	// The container is gone, and its last flow was open when it ended.
	all := expectRecords(t, "audited", "started", "allowed https api.test:443 api.test KEY", "allowed tcp a.wild.test:80 .wild.test",
		"allowed tcp git.test:22 git.test:22", "blocked tcp git.test:80", "blocked tcp internal.wild.test:80", "blocked tcp 203.0.113.99:8080")
	checkAuditedRecords(t, all)
	expectVisitsWithout(t, "other.test")
	eventually(t, "the follower has shown the refusals", func() bool {
		text, _ := os.ReadFile(followed)
		return strings.Contains(string(text), "pastebin.com") && !strings.Contains(string(text), "allowed")
	})

	suggested := cli(t, "audit", "--suggest").ok().stdout
	for _, want := range []string{
		"\n  \"api.test:443\",\n", "\n  \"a.wild.test:80\",\n", "\n  \"other.test\", # was blocked\n", `# "internal.wild.test:80", # risky: a private address`,
		`# "203.0.113.99:8080", # risky`, `# "pastebin.com", # risky`, `# "git.test:22", # risky`, "[secrets.KEY]\nhosts = [\"api.test:443\"]\n",
	} {
		if !strings.Contains(suggested, want) {
			t.Errorf("the suggestion lacks %q:\n%s", want, suggested)
		}
	}
}

func checkAuditedRecords(t *testing.T, all []audit.Record) {
	t.Helper()
	var lookups []string
	for _, r := range all {
		if r.Namespace != w.Namespace || r.Container != "audited" || r.Tier != policy.Owner || len(r.Sandbox) != 64 {
			t.Errorf("the record %+v is someone else's", r)
		}
		if r.Protocol == audit.DNS && r.Verdict == audit.Blocked {
			lookups = append(lookups, r.Destination)
		}
		if !r.Open && (r.Secret != "" && (r.Sent != 5 || r.Received != 65 || r.Request != "POST /sum" || r.Status != 200) ||
			r.Destination == "a.wild.test:80" && (r.Sent == 0 || r.Received < 100000)) {
			t.Errorf("the record %+v has the wrong bytes or request", r)
		}
	}
	// Each was asked for in two kinds, and with two search domains.
	if !slices.Equal(lookups, []string{"other.test", "pastebin.com"}) {
		t.Errorf("the blocked lookups are %q", lookups)
	}
}

func TestLearningMode(t *testing.T) {
	begin(t)
	const task = "curl -sk https://api.test/ other.test:80; for no in db.corp.test secret.wild.test; do curl -s $no || echo blocked; done"
	want := []string{"hello from api.test", "hello from other.test", "blocked", "blocked"}
	run(t, "--name", "learner", annotation("learn", "true"), annotation("egress.deny", "secret.wild.test"), tools, "sh", "-c", task).prints(want...)
	expectRecords(t, "learner", "learned tcp api.test:443", "learned tcp other.test:80", "blocked tcp db.corp.test:80")

	// What it suggests allows the same run, and no more.
	t.Chdir(tree(t, map[string]string{"agentvm.toml": cli(t, "audit", "--suggest", "learner").ok().stdout}))
	flags := strings.Fields(cli(t, "compile", "--yes").ok().stdout)
	run(t, append(flags, tools, "sh", "-c", task+"; curl -s api.test || curl -s neighbour.test || echo no more")...).prints(append(want, "no more")...)

	start := len(w.Log())
	run(t, annotation("learn", "true"), annotation("trust", "collaborator"), tools, "sh", "-c", "curl -s api.test || echo blocked").prints("blocked")
	expectLogged(t, start, "only the owner tier may have it")
}

func TestFloodHidesNoDenial(t *testing.T) {
	begin(t)
	dir := t.TempDir()
	must(t, w.SetNodeConfig(fmt.Sprintf("[audit]\ndir = %q\nrun_size = '1M'", dir)))
	id := hostile(t, annotation("egress.allow", ".wild.test"))
	const flood = "probe flood '10000 n%d.flood.test. " + world.NameServer + ":53'"
	sh(t, id, "curl -s before.test; "+flood+"; curl -s between.test; "+flood+"; probe flood '10000 n%d.wild.test. "+world.NameServer+":53'; curl -s after.test; true").ok()
	all := expectRecords(t, id, "started", "blocked dns before.test", "blocked dns between.test", "blocked dns after.test")
	var size int64
	must(t, filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			size += info.Size()
		}
		return err
	}))
	if last := all[len(all)-1].Seq; size > 1<<20 || last < 15000 {
		t.Errorf("the log takes %d bytes after %d records", size, last)
	}

	must(t, w.SetNodeConfig("audit.dir = '/proc/nowhere'"))
	run(t, busybox, "true").fails("open the audit log", "audit.dir")
}
