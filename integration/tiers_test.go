//go:build integration

package integration

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/integration/world"
)

// expectLogged requires each phrase in what containerd has logged since start.
func expectLogged(t *testing.T, start int, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		eventually(t, "containerd's log has "+phrase, func() bool { return strings.Contains(strings.ReplaceAll(w.Log()[start:], `\"`, `"`), phrase) })
	}
}

const tryEach = `for host in api.test db.corp.test ` + world.PrivateAddress + `; do wget -qO- $host 2>/dev/null || echo blocked; done; `

func TestNoAnnotationLiftsARunOutOfItsTier(t *testing.T) {
	begin(t)
	start := len(w.Log())
	must(t, w.SetNodeConfig("trust.default = 'collaborator'"))
	wide := []string{containerProfile, annotation("trust", "owner")}
	run(t, append(wide, "-v", "/own", busybox, "sh", "-c", tryEach+"touch /own/f; chmod u+s /own/f; stat -c %a /own/f")...).
		prints("hello from api.test", "blocked", "blocked", "644")
	expectLogged(t, start, `msg="the sandbox starts"`, "tier=collaborator", "profile=container", "no annotation raises a tier",
		`filesystem.setuid "true" is cut`, "the policy allows it, but the collaborator tier's ceiling does not")

	dir := t.TempDir()
	run(t, append(wide, "--net", "host", busybox, "true")...).fails("the host's network is not allowed by the collaborator tier's ceiling")
	run(t, append(wide, "-v", dir+":/v:ro", busybox, "true")...).fails(dir, "is not allowed by the collaborator tier's ceiling")
	ctr(t, "run", "--rm", "--runtime", agentvm, "--rootfs", dir, "rootfs", "true").fails("the rootfs", "is not allowed")
	must(t, w.SetNodeConfig("trust.untrusted.ceiling = 'refuse'"))
	run(t, annotation("trust", "untrusted"), busybox, "true").fails("the untrusted tier is refused")
}

func TestUntrustedTier(t *testing.T) {
	begin(t)
	flags := []string{containerProfile, annotation("trust", "untrusted"), annotation("secret.MINE", "api.test"), "-e", "MINE=1", "-e", "GITHUB_TOKEN=2", "-e", "PLAIN=3"}
	// The owner who lowered the tier still chooses the mounts.
	id := box(t, agentvm, append(flags, "-v", tree(t, map[string]string{"f": "mounted\n"})+":/v", busybox)...)
	sh(t, id, tryEach+`cat /v/f; echo "$MINE$GITHUB_TOKEN$PLAIN"; tr '\0' '\n' < /proc/1/environ | grep 'MINE\|TOKEN\|PLAIN'`).
		prints("blocked", "blocked", "blocked", "mounted", "3", "PLAIN=3")
	expectVisits(t)
	// A provider's key is never passed plain.
	nerdctl(t, "exec", "-e", "OPENAI_API_KEY=sk-proj-madeupmadeup", id, "sh", "-c", `echo "$OPENAI_API_KEY" | grep -v madeup | cut -c-8`).prints("sk-proj-")
}

func TestNodesOwnCeiling(t *testing.T) {
	begin(t)
	start := len(w.Log())
	host := tree(t, map[string]string{"work/f": "", "other/f": ""})
	must(t, os.Symlink("../other", host+"/work/link"))
	write(t, "/etc/agentvm/profiles/site.toml", `
		filesystem = { write = "`+host+`/work", read = "`+host+`" }
		network = { egress_allow = ["db.corp.test"], ingress = 80 }
		resources = { cpus = 1, memory = "300M", timeout = "1h" }`)
	t.Cleanup(func() { must(t, os.RemoveAll("/etc/agentvm/profiles")) })
	must(t, w.SetNodeConfig("trust.collaborator.ceiling = 'site'"))
	flags := []string{containerProfile, annotation("trust", "collaborator")}

	// Neither an annotation nor the container's own limits make the VM larger.
	for _, larger := range [][]string{{annotation("resources.memory", "4G"), annotation("resources.cpus", "2")}, {"-m", "4g", "--cpus", "2"}} {
		run(t, slices.Concat(flags, larger, []string{"-v", host + "/work:/w", "-v", host + "/other:/o:ro", busybox, "sh", "-c",
			tryEach + `nproc; awk '/MemTotal/ { print ($2 < 300 * 1024) }' /proc/meminfo`})...).
			prints("blocked", "hello from db.corp.test", "blocked", "1", "1")
	}
	expectLogged(t, start, `resources.memory "4G" is cut to [300M]`, `network.ingress "*" is cut to [80]`)
	run(t, append(flags, "-v", host+"/work/link:/w", busybox, "true")...).fails(host+"/other", "is not allowed")
}

func TestTimeLimit(t *testing.T) {
	begin(t)
	start := len(w.Log())
	id := box(t, agentvm, annotation("resources.timeout", "15s"), busybox)
	nerdctl(t, "wait", id).prints("137")
	expectLogged(t, start, "its time limit of 15s is up")
}
