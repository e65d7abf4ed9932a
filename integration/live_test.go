//go:build integration

package integration

import (
	"strings"
	"testing"

	"github.com/agentvm/agentvm/integration/world"
)

func cli(t *testing.T, args ...string) result {
	t.Helper()
	return execute(t, nil, "agentvm", args...)
}

func TestAllowAndDeny(t *testing.T) {
	begin(t)
	project := tree(t, map[string]string{"agentvm.toml": "# mine\n[network]\negress_allow = [\n  'git.test:22', # the forge\n]\negress_deny = 'secret.wild.test'\n"})
	t.Chdir(project)
	cli(t, "trust", "--yes").ok()
	flags := strings.Fields(cli(t, "compile", "--lift", "agentvm").ok().stdout)
	id := strings.TrimSpace(nerdctl(t, append(append([]string{"run", "-d", "--name", "agent", "-v", project + ":/src"}, flags...), tools, "sleep", "3600")...).ok().stdout)
	box(t, agentvm, "--name", "bystander", busybox)

	reach(t, id, map[string]bool{"api.test": false, world.OtherAddress + ":8080": false})
	cli(t, "allow", "api.test", world.OtherAddress+":8080").prints("agent can now reach api.test, " + world.OtherAddress + ":8080.")
	reach(t, id, map[string]bool{"api.test": true, world.OtherAddress + ":8080": true, "neighbour.test": false})
	sh(t, "bystander", "wget -qO- api.test 2>&1 | grep -o 'bad address'").prints("bad address")
	cli(t, "allow", "secret.wild.test").fails("it is denied by secret.wild.test")
	cli(t, "allow", "--sandbox", "absent", "a.test").fails(`no running sandbox is called "absent"`, "bystander")

	// A deny ends that host's flows, and no others.
	s := serveSite(t, "api.test")
	defer close(s.resume)
	sh(t, id, `(sleep 600 | nc git.test 22; true) > /tmp/ssh 2>&1 & (curl -sk -N --compressed https://api.test/events; echo " ended $?") > /tmp/web 2>&1 &`).ok()
	eventually(t, "both are open", func() bool { return sh(t, id, "grep -l 'SSH\\|first' /tmp/ssh /tmp/web | wc -l").stdout == "2\n" })
	cli(t, "deny", "--save", "api.test").prints("agent is now cut off from api.test.", "Saved in "+project+"/agentvm.toml.")
	eventually(t, "the download has failed", func() bool { return sh(t, id, "grep -q 'ended [1-9]' /tmp/web").status == 0 })
	sh(t, id, "netstat -tn | grep -c ':22 .*ESTABLISHED'").prints("1")
	reach(t, id, map[string]bool{"api.test": false, "--resolve api.test:80:" + world.APIAddress + " api.test": false})
	expectRecords(t, id, "changed   api.test", "blocked tcp api.test:443 api.test")

	// An allow takes it back, in the sandbox and in the file, and is approved.
	cli(t, "allow", "--save", "--sandbox", id[:12], "api.test").ok()
	reach(t, id, map[string]bool{"api.test": true})
	expectFile(t, project+"/agentvm.toml", "# mine\n[network]\negress_allow = [\n  \"api.test\",\n  'git.test:22', # the forge\n]\negress_deny = ['secret.wild.test']\n")
	cli(t, "compile").ok()
	// What the agent has put there is not.
	sh(t, id, `sed -i "s/^egress_allow = ./&'evil.test',/" /src/agentvm.toml`).ok()
	cli(t, "allow", "--save", "other.test").ok()
	cli(t, "compile").fails("reach evil.test", "not approved")
	// Nor can it stop a deny by breaking the file.
	sh(t, id, "echo '[[' > /src/agentvm.toml").ok()
	cli(t, "deny", "--save", "git.test").fails("it is not saved", "agentvm.toml")
	eventually(t, "SSH has ended", func() bool { return sh(t, id, "netstat -tn | grep -c ':22 .*ESTABLISHED'").stdout == "0\n" })
}

func TestDenyReachesFlowsThatWereNotJudgedByName(t *testing.T) {
	begin(t)
	s := serveSite(t, "api.test", "neighbour.test")
	id := box(t, agentvm, containerProfile, tools)
	sh(t, id, `for host in api neighbour; do (curl -sk -N --compressed https://$host.test/events; echo " ended $?") > /tmp/$host 2>&1 & done`).ok()
	eventually(t, "both are open", func() bool { return sh(t, id, "grep -l first /tmp/api /tmp/neighbour | wc -l").stdout == "2\n" })
	cli(t, "deny", "api.test").ok()
	close(s.resume)
	eventually(t, "both have ended", func() bool { return sh(t, id, "cat /tmp/api /tmp/neighbour | grep -c ended").stdout == "2\n" })
	sh(t, id, "grep -c second /tmp/api /tmp/neighbour; probe udp-ask api.test:7 2> /dev/null; probe udp-ask "+world.APIAddress+":7").prints("/tmp/api:0", "/tmp/neighbour:1", "refused")
}

func TestAllowStaysWithinTheCeiling(t *testing.T) {
	begin(t)
	id := hostile(t, annotation("trust", "collaborator"))
	cli(t, "allow", world.PrivateAddress).fails("the collaborator tier's ceiling does not allow all of it")
	// An exact name may be private, and the ceiling is asked again when it is dialled.
	cli(t, "allow", "db.corp.test", "api.test").ok()
	reach(t, id, map[string]bool{"api.test": true, "db.corp.test": false, world.PrivateAddress: false})
}
