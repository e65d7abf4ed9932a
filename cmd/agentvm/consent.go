package main

import (
	"bufio"
	"errors"
	"fmt"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/policy/approval"
	"github.com/agentvm/agentvm/policy/layers"
)

// consent asks the user to approve what a project's files have changed.
type consent struct{ yes bool }

func (c *consent) register(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "approve what the project's files ask for, without asking")
}

// describeChanges returns the lines of a question.
func describeChanges(changes []approval.Change) (lines []string) {
	for _, change := range changes {
		lines = append(lines, fmt.Sprintf("by the project's files at %q, the sandbox will:", change.Path))
		for _, item := range change.Gained {
			lines = append(lines, "  + "+item.Text)
		}
		for _, item := range change.Lost {
			lines = append(lines, "  - no longer "+item.Text)
		}
	}
	return lines
}

// ask shows lines, and returns nil if the user agrees to them.
func (c *consent) ask(cmd *cobra.Command, stack *layers.Stack, lines []string) error {
	for _, line := range lines {
		tell(cmd, "%s", escape(line))
	}
	if c.yes {
		return nil
	}
	if !canAsk(cmd) {
		return fmt.Errorf("that is not approved, and there is no terminal to ask on. In one, run this; or add --yes:\n  %s", trustCommandLine(cmd, stack))
	}
	if !confirm(cmd, "Approve?") {
		return errors.New("not approved")
	}
	return nil
}

func canAsk(cmd *cobra.Command) bool {
	return isTerminal(cmd.InOrStdin()) && isTerminal(cmd.ErrOrStderr())
}

// confirm is false without a terminal, or an answer.
func confirm(cmd *cobra.Command, question string) bool {
	if !canAsk(cmd) {
		return false
	}
	fmt.Fprint(cmd.ErrOrStderr(), escape(question), " [y/N] ")
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-cmd.Context().Done():
		return false
	}
}

// trustCommandLine returns the command that asks the same question.
func trustCommandLine(cmd *cobra.Command, stack *layers.Stack) string {
	words := []string{"agentvm", "trust"}
	for _, flag := range []string{"policy", nodeConfigFlag} {
		if f := cmd.Flag(flag); f.Changed {
			words = append(words, "--"+flag, f.Value.String())
		}
	}
	return "cd " + shellescape.Quote(stack.Checkout.Spelt) + " && " + shellescape.QuoteCommand(words)
}
