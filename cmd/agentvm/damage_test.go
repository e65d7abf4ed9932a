package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/internal/disktest"
)

func TestADamagedApprovalConcernsOnlyItsProject(t *testing.T) {
	const asks = "network.egress_allow = 'a.test'"
	m := newMachine(t, map[string]string{projectFile: asks, "other/agentvm.toml": asks})
	name := fmt.Sprintf(".local/state/agentvm/approvals/%x.json", sha256.Sum256([]byte(m.path("p"))))
	m.run("trust --yes").ok()
	record, err := os.ReadFile(m.path(name))
	m.must(err)
	for _, damaged := range disktest.Damaged(record) {
		m.write(name, string(damaged))
		m.cd("other")
		m.run("trust --yes").ok()
		m.run("trust --list").ok("~/other, since", name+" is damaged")
		m.run("untrust").ok("No longer approved: ~/other", name+" is damaged")

		m.cd("p")
		m.run("compile --yes").fails(name+" is damaged", "run `agentvm untrust ~/p`")
		m.run("untrust").ok("No longer approved: ~/p", "!is damaged")
		if kept, err := os.ReadFile(m.path(name) + ".damaged"); err != nil || string(kept) != string(damaged) {
			t.Errorf("%q was kept as %q, %v", damaged, kept, err)
		}
		m.run("compile").fails("reach a.test")
		m.run("trust --yes").ok()
		m.compiles("", "egress.allow=a.test")
	}

	m.write(name, `{"version": 2}`)
	m.run("untrust").fails("upgrade agentvm")
	m.cd("other")
	m.run("trust --list").ok("upgrade agentvm")
	m.run("compile --yes").ok()
}

func TestAFullDiskLosesNoApprovalOrSecret(t *testing.T) {
	disktest.Run(t, func(disk disktest.Disk) {
		m := newMachine(t, nil)
		m.home = disk.Dir + "/home"
		t.Setenv("HOME", m.home)
		m.write(nodeFile, "")
		m.write(projectFile, "network.egress_allow = ['a.test']\n")
		m.cd("p")
		setSecret := func(value string) (status int, said string) {
			var out strings.Builder
			return m.execute(strings.NewReader(value), &out, &out, []string{"secret", "set", "KEY"}), out.String()
		}
		m.run("trust --yes").ok()
		if status, said := setSecret("first-value-0123456789"); status != 0 {
			t.Fatal(said)
		}
		const listing = `find ~ -type f -exec sha256sum {} + | sort`
		before, free := m.sh(listing), disk.Fill()

		m.run("untrust").fails("no space left")
		if status, said := setSecret("second-value-0123456789"); status == 0 || !strings.Contains(said, "no space left") {
			t.Error(status, said)
		}
		m.cd("new")
		m.run("init").fails("no space left")
		if after := m.sh(listing); after != before {
			t.Errorf("the files were\n%s\nand are\n%s", before, after)
		}
		free()
		m.run("init").ok()
		m.cd("p")
		m.compiles("", "egress.allow=a.test")
	})
}

func TestADamagedAuditLogHidesNoOther(t *testing.T) {
	m := newMachine(t, nil)
	m.write(nodeFile, fmt.Sprintf("audit.dir = %q", m.path("log")))
	line := func(seq int, rest string) string {
		return fmt.Sprintf(`{"v":1,"time":"2027-01-01T00:00:00Z","seq":%d,"container":"whole","sandbox":"0123456789","tier":"owner",%s}`+"\n", seq, rest)
	}
	m.write("log/20270101T000001.000000Z-0123456789/kept.jsonl",
		line(1, `"verdict":"started"`)+"\x00\x00junk\n"+line(2, `"verdict":"blocked","protocol":"https","destination":"after.test:443"`))
	for _, damaged := range []string{"junk\n", `{"v":2}` + "\n", strings.Repeat("\x00", 1<<20)} {
		m.write("log/20270101T000000.000000Z-9876543210/kept.jsonl", damaged)
		m.run("audit --list").ok("whole", "remove ~/log/20270101T000000.000000Z-9876543210")
		m.run("audit whole").ok("after.test", "is no audit record")
	}
}
