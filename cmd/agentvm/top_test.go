package main

import (
	"encoding/json"
	"testing"

	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/approval"
	"github.com/agentvm/agentvm/policy/layers"
	"github.com/agentvm/agentvm/policy/plan"
)

// hadRun records what a run in a directory does before its VM starts.
func (m machine) hadRun(dir string) {
	m.Helper()
	m.cd(dir)
	stack, err := layers.Load(m.Context(), layers.Request{Run: policy.Settings{}, Tier: policy.Owner})
	m.must(err)
	p, err := plan.New(stack, plan.Options{Tier: stack.Tier})
	m.must(err)
	m.must(stack.Accept())
	m.must(p.Prepare())
}

// runsIn requires the project of a run in dir, and whether the run would ask first.
func (m machine) runsIn(dir, top string, asks bool) {
	m.Helper()
	m.cd(dir)
	var got struct {
		Sandbox    string
		Unapproved []string
	}
	m.must(json.Unmarshal([]byte(m.run("run --json --dry-run -- true").ok().stdout), &got))
	want := project.Identity{Project: m.path(top), Tier: policy.Owner, Environment: policy.InSandbox}.Name()
	if got.Sandbox != want || (len(got.Unapproved) > 0) != asks {
		m.Errorf("in %s: got %+v, want %s and asks = %v", dir, got, want, asks)
	}
}

func TestASandboxCannotMoveTheTop(t *testing.T) {
	for script, asks := range map[string]bool{
		"rm .git/HEAD": false, "rm -rf .git": false, "git config core.bare true": false, "git config core.worktree ../..": false,
		"rm -rf .git; echo 'gitdir: nowhere' > .git": false, "rm -rf .git; touch src/agentvm.toml": false,
		"rm -rf .git; echo 'gitdir: ../.git' > .git": true, "echo ../../.git > .git/commondir": true, "rm -rf .git; ln -s ../.git .": true,
	} {
		t.Run(keyOf(script), func(t *testing.T) {
			m := newMachine(t, map[string]string{"p/inner/src/f": ""})
			m.sh("git init -q .; git init -q inner")
			m.hadRun("p/inner")
			m.hadRun("p")
			m.sh("cd inner; " + script)
			m.runsIn("p/inner", "p/inner", asks)
			m.runsIn("p/inner/src", "p/inner", asks)
		})
	}
}

func TestTheUserCanMoveTheTop(t *testing.T) {
	m := newMachine(t, nil)
	m.hadRun("p/src")
	m.sh("git init -q ..")
	m.run("trust --yes").ok("this stays the project's top")
	m.runsIn("p/src", "p/src", false)
	m.run("trust --top").fails(`have "~/p" as its project`)
	m.run("trust --top --yes").ok()
	m.runsIn("p/src", "p", false)

	m.cd("p")
	m.sh("rm -rf .git")
	m.run("trust --top --yes").ok("Approved")
	m.runsIn("p/src", "p/src", false)
}

func TestANewTopInAGrantedDirectoryNeedsApproval(t *testing.T) {
	m := newMachine(t, nil)
	m.hadRun("p")
	m.runsIn("p/plain", "p/plain", false)
	m.sh("git init -q ..; git init -q ../sub")
	m.runsIn("p", "p", false)
	m.runsIn("p/plain", "p", true)
	m.runsIn("p/sub", "p/sub", true)
	m.run("compile --write .").ok()
	m.runsIn("p/sub", "p/sub", true)
	m.run("trust --yes").ok(`have "~/p/sub" as its project`)
	m.runsIn("p/sub", "p/sub", false)
}

func TestACheckoutThatWasOnlyMountedKeepsItsTop(t *testing.T) {
	m := newMachine(t, nil)
	m.sh("git init -q ../outer; git init -q ../outer/lib; git init -q ../outer/vendor/x")
	m.run("compile --write ../outer/lib --write ../outer/vendor").ok()
	m.sh("rm ../outer/lib/.git/HEAD ../outer/vendor/x/.git/HEAD")
	m.runsIn("outer/lib", "outer/lib", false)
	m.runsIn("outer/vendor/x", "outer", true)
}

func TestRecordsWithoutALayout(t *testing.T) {
	m := newMachine(t, nil)
	m.sh("git init -q .; git init -q inner")
	m.must(approval.Store(m.path(".local/state/agentvm/approvals")).Update(m.path("p/inner"), func(r *approval.Record) { r.Writable = true }))
	m.hadRun("p")
	m.runsIn("p/inner", "p/inner", false)
	m.sh("rm .git/HEAD")
	m.runsIn("p/inner", "p", true)
}
