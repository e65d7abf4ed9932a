// The example that `make run` shows: a sandbox edits a workspace, reaches one
// API, and is refused another.
package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/integration/world"
	"github.com/agentvm/agentvm/runtime/node"
)

const policyFile = `profile = "untrusted"

[filesystem]
write = ["."]

[network]
egress_allow = ["api.test"]
`

const task = `echo "kernel:  $(uname -r)"
echo "edited in the sandbox" >> notes.txt
echo "allowed: $(wget -qO- http://api.test/ 2>&1)"
echo "blocked: $(wget -qO- http://other.test/ 2>&1)"
`

func main() {
	world.Enter()
	if err := run(context.Background()); err != nil {
		logrus.Fatal(err)
	}
}

func run(ctx context.Context) error {
	fmt.Println("\nStarting a private containerd and a mock internet, in namespaces of their own.")
	w, err := world.Start(ctx)
	if err != nil {
		return err
	}
	if w.Accelerator == node.TCG {
		fmt.Printf("KVM is not usable: %v.\nThe example runs under emulation, which is NO SECURITY BOUNDARY.\n", node.CheckKVM())
	}
	workspace := filepath.Join(w.Scratch, "workspace")
	if err := os.Mkdir(workspace, 0o755); err != nil {
		return err
	}
	if err := os.Chdir(workspace); err != nil {
		return err
	}
	if err := os.WriteFile("agentvm.toml", []byte(policyFile), 0o644); err != nil {
		return err
	}
	if err := os.WriteFile("task.sh", []byte(task), 0o644); err != nil {
		return err
	}
	if err := os.WriteFile("notes.txt", []byte("written on the host\n"), 0o644); err != nil {
		return err
	}
	for _, command := range []string{
		"cat agentvm.toml",
		"cat task.sh",
		"agentvm trust --yes",
		"agentvm compile --format nerdctl",
		`nerdctl run --rm --log-driver none $(agentvm compile --format nerdctl) -w "$PWD" ` + world.Image + " sh task.sh",
		"cat notes.txt",
	} {
		fmt.Printf("\n$ %s\n", command)
		cmd := exec.CommandContext(ctx, "sh", "-c", command)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w", command, err)
		}
	}
	fmt.Printf("\nWhat reached the mock internet: %s\n", strings.Join(w.Internet.TakeVisits(), ", "))
	return nil
}
