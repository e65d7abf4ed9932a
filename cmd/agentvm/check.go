package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/configfile"
)

type severity string

const (
	severityError   severity = "error"
	severityWarning severity = "warning"
)

type finding struct {
	Severity severity `json:"severity"`
	policy.Note
}

func checkCommand() *cobra.Command {
	var s source
	cmd := &cobra.Command{
		Use:   "check [FILE] [-- COMMAND...]",
		Short: "Find the mistakes in the policy, and the rules that can never match",
		Long: `Find the mistakes in the policy, and the rules that can never match.

It checks every layer and every profile of yours. FILE is one more policy or env file,
which is checked as a profile would be. Only errors make it fail.`,
		Args: ownArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if own, _ := splitCommand(cmd, args); len(own) > 0 {
				s.request.PolicyFile = own[0]
			}
			s.request.Check = true
			return report(cmd, s.check(cmd, args))
		},
	}
	s.registerAll(cmd)
	return cmd
}

func (s *source) check(cmd *cobra.Command, args []string) []finding {
	stack, p, err := s.plan(cmd, args, false)
	if err != nil {
		return errorFindings(err)
	}
	findings := []finding{}
	for _, note := range slices.Concat(p.Notes, p.DeadRules(), p.Stops()) {
		findings = append(findings, finding{severityWarning, note})
	}
	if _, err := p.Annotations(nil); err != nil {
		findings = append(findings, errorFindings(err)...)
	}
	for _, change := range stack.Changes {
		findings = append(findings, finding{severityWarning, policy.Source{Layer: policy.ProjectLayer, Place: change.Path}.Notef("changes here wait for `agentvm trust`")})
	}
	return findings
}

// errorFindings takes a joined error apart.
func errorFindings(err error) (findings []finding) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, part := range joined.Unwrap() {
			findings = append(findings, errorFindings(part)...)
		}
		return findings
	}
	note := policy.Note{Message: err.Error()}
	if located, ok := errors.AsType[*configfile.Error](err); ok && located.Error() == note.Message {
		note = policy.Source{Place: located.File, Line: located.Line}.Notef("%v", located.Err)
	}
	return []finding{{severityError, note}}
}

func report(cmd *cobra.Command, findings []finding) error {
	var (
		rows   [][]string
		failed int
	)
	for _, f := range findings {
		f.Message = string(f.Severity) + ": " + f.Message
		if rows = append(rows, row(f.String())); f.Severity == severityError {
			failed++
		}
	}
	if len(rows) == 0 {
		rows = append(rows, row("The policy has no mistakes."))
	}
	if err := show(cmd, findings, rows...); err != nil || failed == 0 {
		return err
	}
	return fmt.Errorf("the policy cannot be used; errors: %d", failed)
}
