package sandbox

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/guest"
)

// clockInterval is how long the guest's clock can stay wrong, after the host's
// has been set or has slept.
const clockInterval = 10 * time.Second

// settleTime is longer than a start takes.
const settleTime = 5 * time.Second

func (s *Sandbox) untilBootDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, time.Duration(s.node.BootTimeout),
		fmt.Errorf("no answer within %s (boot_timeout under [vm] in %s)", s.node.BootTimeout, s.node.Path))
}

// awaitGuest waits for the guest to come up, and prepares it.
func (s *Sandbox) awaitGuest(ctx context.Context, settings api.Sandbox) error {
	select {
	case <-s.vmStarted:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if s.vm == nil {
		return guest.ErrLost
	}
	caller := ctx
	ctx, cancel := s.untilBootDeadline(ctx)
	defer cancel()
	_, err := guest.Await(ctx, s.agent, api.SetUp, settings)
	if err == nil {
		err = s.agent.SyncClock(ctx)
	}
	if err != nil {
		if caller.Err() == nil && s.life.Err() == nil && (ctx.Err() != nil || errors.Is(err, guest.ErrLost)) {
			_ = s.vm.Disown() // the next start finds out again
		}
		if !errors.Is(err, guest.ErrLost) {
			s.Fail(errors.Join(err, s.vm.Console())) // independent: the console explains it
		}
		return err
	}
	s.up = true
	s.timeline.step("guest")
	s.parts.Go(s.joinShareToAgent)
	// A start leaves garbage, and an idle shim would never collect it.
	time.AfterFunc(settleTime, debug.FreeOSMemory)
	s.every(clockInterval, func() { _ = s.agent.SyncClock(s.life) }) // the next round tries again
	return nil
}
