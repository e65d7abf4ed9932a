package commands

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// giveCredential answers git with a token's placeholder, or tells the user how to give one.
func giveCredential(args []string) error {
	asked := map[string]string{}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		key, value, _ := strings.Cut(lines.Text(), "=")
		asked[key] = value
	}
	if args[0] != "get" || asked["protocol"] != "https" {
		return nil
	}
	// A placeholder is of no use at a host that is not its secret's.
	variables := policy.TokenVariables(asked["host"])
	for _, variable := range variables {
		if token := os.Getenv(variable); token != "" {
			_, err := fmt.Printf("username=%s\npassword=%s\n", policy.TokenUser(asked["host"], variable), token)
			return err
		}
	}
	fmt.Fprintf(os.Stderr, "agentvm: this sandbox has no token for %[1]s. On the host, export %[2]s or run `agentvm secret set %[2]s`,\n"+
		"agentvm: and then run with `--secret %[2]s=%[1]s`. The sandbox can then use the token, and never sees it.\n", asked["host"], variables[0])
	return nil
}

// sshFailed is the status of ssh's own failures.
const sshFailed = 255

// runSSH takes a host's key on first sight, as there is nobody to ask, and says how to get an agent.
func runSSH(args []string) error {
	ssh := exec.Command("ssh", append([]string{"-o", "StrictHostKeyChecking=accept-new"}, args...)...) //nolint:noctx // it ends with git
	ssh.Stdin, ssh.Stdout, ssh.Stderr = os.Stdin, os.Stdout, os.Stderr
	err := ssh.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == sshFailed && os.Getenv("SSH_AUTH_SOCK") == "" {
		fmt.Fprintln(os.Stderr, "agentvm: this sandbox has no SSH key. Run with `--socket ssh-agent` to let it use those of your agent, for any host that it can reach.")
	}
	return err
}
