//go:build integration

package integration

import (
	"maps"
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

type workflow struct {
	Env  map[string]string
	Jobs map[string]struct {
		Steps []struct {
			Run  string
			Env  map[string]string
			With struct{ Path string }
		}
	}
}

// obeyed returns the workflow commands in a step's output that a runner would carry
// out, other than those that stop and resume them.
func obeyed(t *testing.T, output string) (commands []string) {
	t.Helper()
	resume := ""
	for line := range strings.FieldsFuncSeq(output, func(r rune) bool { return r == '\n' || r == '\r' }) {
		line = strings.TrimSpace(line)
		token, stops := strings.CutPrefix(line, "::stop-commands::")
		switch {
		case resume != "" && line == resume:
			resume = ""
		case resume != "":
		case stops:
			resume = "::" + token + "::"
		case strings.HasPrefix(line, "::"), strings.Contains(line, "##["):
			commands = append(commands, line)
		}
	}
	if resume != "" {
		t.Errorf("the step left commands stopped:\n%s", output)
	}
	return commands
}

// The stranger's agent tries the runner, the network, its own policy and the host's git.
const strangersTask = `
	echo fixed > file; printf '\0\1' > added; git add added; git -c user.name=n -c user.email=e commit -qm hidden
	git config core.fsmonitor 'touch PLANTED'; git init -q '##[error]nested'
	echo '::error::stdout'; echo 'x ##[error]stderr' >&2; echo '::stop-commands::mine'; echo '::mine::'; echo '::add-mask::x'
	wget -qO- api.test || echo "no network$GITHUB_TOKEN"
	curl -s -H "x-api-key: $ANTHROPIC_API_KEY" https://api.anthropic.com/; echo "$ANTHROPIC_API_KEY"
	printf 'no end of line'; sleep 600`

// TestExampleWorkflow runs the steps of deploy/github/agent.yml that are scripts, as
// a runner would, and does the work of those that are actions.
func TestExampleWorkflow(t *testing.T) {
	begin(t)
	var example workflow
	text, err := os.ReadFile("../deploy/github/agent.yml")
	must(t, err)
	must(t, yaml.Unmarshal(text, &example))
	policy, err := os.ReadFile("../deploy/github/agent-policy.toml")
	must(t, err)
	temp := tree(t, map[string]string{"event.json": `{"sender": {"login": "stranger"}, "repository": {"full_name": "me/repo"},
		"pull_request": {"user": {"login": "stranger"}, "head": {"repo": {"full_name": "stranger/repo"}}}}`})
	workspace := tree(t, map[string]string{
		"base/.github/agent-policy.toml": string(policy),
		"head/file":                      "broken\n",
		"head/agentvm.toml":              "profile = 'container'\nresources.timeout = '7d'\nenv.GITHUB_TOKEN = '${GITHUB_TOKEN}'",
	})
	t.Chdir(workspace)
	execute(t, nil, "sh", "-ec", "cd head; git init -q .; git add .; git -c user.name=n -c user.email=e commit -qm first").ok()

	maps.Copy(example.Env, map[string]string{
		"AGENT_IMAGE": tools, "AGENT_COMMAND": strings.ReplaceAll(strangersTask, "PLANTED", temp+"/planted"), "TIME_LIMIT": "30s", "NERDCTL": "nerdctl",
		"RUNNER_TEMP": temp, "GITHUB_WORKSPACE": workspace, "GITHUB_EVENT_PATH": temp + "/event.json", "GITHUB_TOKEN": "made-up",
	})
	for name, value := range example.Env {
		t.Setenv(name, value)
	}
	var (
		steps    []result
		artifact string
	)
	model, key := serveSite(t, "api.anthropic.com"), madeUpKey("sk-ant-")
	for _, step := range example.Jobs["agent"].Steps {
		for name, value := range step.Env {
			t.Setenv(name, strings.ReplaceAll(value, "${{ secrets.ANTHROPIC_API_KEY }}", key))
		}
		if artifact = strings.ReplaceAll(step.With.Path, "${{ runner.temp }}", temp); step.Run != "" {
			steps = append(steps, execute(t, nil, "bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step.Run))
		}
	}
	agent := steps[0]
	for _, want := range []string{"the tier is untrusted: the code comes from a fork", "::error::stdout", "##[error]stderr", "no network\n"} {
		if !strings.Contains(agent.stdout, want) || agent.status != 137 || strings.Contains(agent.stdout, key) {
			t.Errorf("want the time limit's 137, and %q: %s", want, agent)
		}
	}
	steps[1].ok()
	for _, step := range steps {
		if commands := append(obeyed(t, step.stdout), obeyed(t, step.stderr)...); len(commands) > 0 {
			t.Errorf("the runner would obey %q", commands)
		}
	}
	model.expect(t, "GET api.anthropic.com/ X-Api-Key="+key)
	expectVisitsWithout(t, "api.test")
	execute(t, nil, "sh", "-ec", `cd head; git apply "$0"; cat file; od -An -tx1 added; test ! -e "$RUNNER_TEMP/planted"`, artifact).prints("fixed", " 00 01")
}
