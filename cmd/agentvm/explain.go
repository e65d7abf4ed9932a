package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
	"github.com/agentvm/agentvm/policy/plan"
	"github.com/agentvm/agentvm/runtime/netns"
)

type explainer struct {
	source
	address string
	udp     bool
}

func explainCommand() *cobra.Command {
	var e explainer
	cmd := &cobra.Command{
		Use:   "explain [HOST:PORT | PATH] [-- COMMAND...]",
		Short: "Show the merged policy and where each line comes from, or its verdict on one thing",
		Example: `  agentvm explain
  agentvm explain api.github.com:443
  agentvm explain ./secrets/key`,
		Args: ownArgs(1),
		RunE: e.run,
	}
	cmd.Flags().StringVar(&e.address, "address", "", "the `IP` that HOST leads to; without it, a public one is assumed")
	cmd.Flags().BoolVar(&e.udp, "udp", false, "judge UDP, not TCP")
	e.registerAll(cmd)
	return cmd
}

// line is a setting as explain shows it.
type line struct {
	Key string `json:"key"`
	// Value is left out for a variable, which may hold a secret.
	Value    string `json:"value,omitempty"`
	ReadOnly bool   `json:"read_only,omitempty"`
	Written  string `json:"written,omitempty"`
	policy.Source
	Unapproved bool `json:"unapproved,omitempty"`
}

func lineOf(s policy.Setting, unapproved func(policy.Setting) bool) line {
	l := line{Key: s.Path(), ReadOnly: s.ReadOnly, Source: s.Source, Unapproved: unapproved(s)}
	if s.Key != policy.KeyEnv {
		l.Value, l.Written = s.Value, s.Written
	}
	return l
}

func (l line) origin() string {
	text := strings.TrimSpace(string(l.Layer) + " " + l.String())
	if strings.HasPrefix(l.Written, "@") {
		text += ", in " + l.Written
	}
	if l.Unapproved {
		text += ", NOT APPROVED"
	}
	return text
}

func (e *explainer) run(cmd *cobra.Command, args []string) error {
	stack, p, err := e.plan(cmd, args, false)
	if err != nil {
		return err
	}
	warn(cmd, slices.Concat(p.Notes, p.Stops()))
	if len(stack.Changes) > 0 {
		tell(cmd, "warning: this is the policy as it will be once `agentvm trust` has approved the project's changes")
	}
	own, _ := splitCommand(cmd, args)
	if len(own) == 0 {
		return e.showPolicy(cmd, stack, p)
	}
	subject, verdict, err := e.judge(cmd, p, stack.Checkout.Top(), own[0])
	if err != nil {
		return err
	}
	result := struct {
		Subject string `json:"subject"`
		plan.Verdict
		By *line `json:"by,omitempty"`
	}{Subject: subject, Verdict: verdict}
	text := fmt.Sprintf("%s: %s: %s", subject, verdict.Access, verdict.Reason)
	if verdict.By.Key != nil {
		result.By = new(lineOf(verdict.By, stack.Unapproved()))
		text += " (" + result.By.origin() + ")"
	}
	return show(cmd, result, row(text))
}

func (e *explainer) showPolicy(cmd *cobra.Command, stack *layers.Stack, p *plan.Plan) error {
	settings := append(policy.Settings{stack.Profile}, p.Settings...)
	if !p.Network().Closed() {
		settings = settings.Where(func(s policy.Setting) bool {
			return s.Key != policy.KeyNetwork || s.GrantsEgress() || s.Source.Layer != policy.BundledLayer
		})
	}
	slices.SortStableFunc(settings, func(a, b policy.Setting) int {
		return cmp.Compare(slices.Index(policy.Keys, a.Key), slices.Index(policy.Keys, b.Key))
	})
	result := struct {
		Tier     policy.Tier `json:"tier"`
		Settings []line      `json:"settings"`
	}{Tier: stack.Tier}
	rows, unapproved := [][]string{row("tier", stack.Tier.String(), e.why)}, stack.Unapproved()
	for _, s := range settings {
		l, value := lineOf(s, unapproved), s.Value
		if s.Key == policy.KeyEnv {
			value = "(set)"
		} else if s.ReadOnly {
			value += " (read-only)"
		}
		result.Settings, rows = append(result.Settings, l), append(rows, row(l.Key, value, l.origin()))
	}
	return show(cmd, result, rows...)
}

// judge takes for a path what starts like one, exists, or is no destination and has no
// port. It returns the subject as it was understood.
func (e *explainer) judge(cmd *cobra.Command, p *plan.Plan, project, subject string) (string, plan.Verdict, error) {
	d, err := policy.ParseDestination(subject)
	_, absent := os.Lstat(subject)
	hasPort := strings.Contains(subject, ":")
	if strings.IndexAny(subject, "/.~") == 0 || !hasPort && (absent == nil || err != nil) {
		path := subject
		if path == "~" || strings.HasPrefix(path, "~/") {
			path = os.Getenv("HOME") + path[1:]
		}
		path, err := filepath.Abs(path)
		if err != nil {
			return "", plan.Verdict{}, err
		}
		verdict, err := judgeFile(p, project, path)
		return subject, verdict, err
	}
	if err != nil {
		return "", plan.Verdict{}, err
	}
	if !hasPort {
		tell(cmd, "there is no such file, so %s is taken for a host; write ./%[1]s for a path", subject)
		subject = fmt.Sprintf("%s:%d", subject, d.Addr.Port())
	}
	if d.UDP = e.udp; e.address != "" {
		addr, err := netip.ParseAddr(e.address)
		if err != nil || d.Name.IsZero() {
			return "", plan.Verdict{}, errors.New("--address takes an address, and goes with a host's name")
		}
		d.Addr = netip.AddrPortFrom(addr, d.Addr.Port())
	}
	host, err := netns.Read(nil)
	return subject, p.JudgeDestination(d, host.Addrs()), err
}
