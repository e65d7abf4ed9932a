package hostsecret

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/providers"
	"github.com/agentvm/agentvm/policy/signin"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

const (
	// backgroundTimeout bounds a renewal, for which a request waits. A first run waits for its user instead.
	backgroundTimeout = time.Minute
	maxOutputBytes    = 64 << 10
)

// Source is where some secrets' one value comes from.
type Source struct {
	Secrets []string
	Origin  Origin
	// First is the value that the session has got in the foreground, if it has.
	First *Value `json:",omitempty"`
}

// Origin is a shell command, or AWS's SDK.
type Origin struct {
	Command string `json:",omitempty"`
	// Lifetime is how long the command's output lasts at most. If it is zero, the output itself tells.
	Lifetime time.Duration  `json:",omitempty"`
	AWS      *providers.AWS `json:",omitempty"`
}

// Value is a credential with the time at which to renew it, which is zero if it lasts until it is rejected.
type Value struct {
	Credential broker.Credential
	RenewAt    time.Time
}

// Add gives a secret its origin. Secrets with the same one share its runs.
func (c *Config) Add(secret string, origin Origin) {
	i := slices.IndexFunc(c.Sources, func(s Source) bool { return reflect.DeepEqual(s.Origin, origin) })
	if i < 0 {
		i, c.Sources = len(c.Sources), append(c.Sources, Source{Origin: origin})
	}
	c.Sources[i].Secrets = append(c.Sources[i].Secrets, secret)
}

// Fetch gets each source's first value. The commands can ask on the terminal, and print their errors to stderr.
func (c *Config) Fetch(ctx context.Context, stderr io.Writer) error {
	for i, source := range c.Sources {
		value, err := source.fetch(ctx, c.Environ, stderr, time.Now)
		if err != nil {
			return err
		}
		c.Sources[i].First = &value
	}
	return nil
}

// Variables returns the values from [Config.Fetch] as NAME=VALUE, for a run that has no gateway.
func (c *Config) Variables() (env []string) {
	for _, source := range c.Sources {
		for _, name := range source.Secrets {
			env = append(env, name+"="+source.First.Credential.Value)
		}
		if key := source.First.Credential.AWS; key != nil {
			env = append(env, providers.AWSSecretKey+"="+key.SecretAccessKey, providers.AWSSessionToken+"="+key.SessionToken)
		}
	}
	return env
}

func (s Source) kind() string {
	if s.Origin.AWS != nil {
		return "the search for AWS credentials"
	}
	return "the command of the secret " + s.Secrets[0]
}

// fetch runs in the background, without a terminal, if stderr is nil. Its errors never quote the output.
func (s Source) fetch(ctx context.Context, environ []string, stderr io.Writer, now func() time.Time) (Value, error) {
	if aws := s.Origin.AWS; aws != nil {
		output, err := run(ctx, slices.Concat(environ, aws.Env), stderr, "/proc/self/exe", AWSCommand, aws.Region)
		if err != nil {
			return Value{}, fmt.Errorf("%s for Bedrock failed (%w); sign in to AWS on this machine, as with `aws sso login`, or export AWS_BEARER_TOKEN_BEDROCK", s.kind(), err)
		}
		return parseAWS(output, *aws, now())
	}
	output, err := run(ctx, environ, stderr, "/bin/sh", "-c", s.Origin.Command)
	if err != nil {
		return Value{}, fmt.Errorf("%s failed (%w); check that `%.200s` works outside the project, or set another in secrets.%s.command", s.kind(), err, s.Origin.Command, s.Secrets[0])
	}
	text, err := policy.SecretValue(string(output))
	if err != nil {
		return Value{}, fmt.Errorf("the output of %s %w; have it print the value alone", s.kind(), err)
	}
	return Value{broker.Credential{Value: text}, renewalTime(text, s.Origin.Lifetime, now())}, nil
}

// boundedBuffer fails the write that would take it over [maxOutputBytes].
type boundedBuffer struct {
	buffer bytes.Buffer
	full   bool
}

var errTooLong = fmt.Errorf("it printed more than %d bytes", maxOutputBytes)

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if b.full = b.buffer.Len()+len(p) > maxOutputBytes; b.full {
		return 0, errTooLong
	}
	return b.buffer.Write(p)
}

// run returns what a program prints, which it runs in the root directory. The standard input is the sandbox's, so it gets none.
func run(ctx context.Context, environ []string, stderr io.Writer, args ...string) ([]byte, error) {
	if stderr == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, backgroundTimeout, errors.New("it took over a minute"))
		defer cancel()
	}
	var output boundedBuffer
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = "/", append([]string{}, environ...), &output, stderr, time.Second
	if stderr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	} else if terminal, err := os.Open("/dev/tty"); err == nil {
		defer terminal.Close()
		cmd.Stdin = terminal
	}
	switch err := cmd.Run(); {
	case output.full:
		return nil, errTooLong
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	// A password manager can leave a daemon behind that holds the pipe.
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		return nil, err
	}
	return output.buffer.Bytes(), nil
}

// shortLived has, by prefix, how often to renew the tokens that are known to expire and do not say when.
// A tool can print one from its cache, so these are far below the tokens' lifetimes.
var shortLived = map[string]time.Duration{"ya29.": 3 * time.Minute, "ghs_": 10 * time.Minute, "ghu_": 30 * time.Minute, "bedrock-api-key-": 10 * time.Minute}

// renewalTime returns when to renew a command's output, or zero.
func renewalTime(token string, lifetime time.Duration, now time.Time) (at time.Time) {
	for prefix, usual := range shortLived {
		if lifetime == 0 && strings.HasPrefix(token, prefix) {
			lifetime = usual
		}
	}
	if lifetime > 0 {
		at = now.Add(max(lifetime, time.Second))
	}
	if expiry := signin.ExpiryOf(token); !expiry.IsZero() && (at.IsZero() || before(expiry, now).Before(at)) {
		at = before(expiry, now)
	}
	return at
}

// before returns a time that leaves a request room to arrive before an expiry.
func before(expiry, now time.Time) time.Time {
	return expiry.Add(-min(max(expiry.Sub(now)/4, time.Second), time.Minute))
}
