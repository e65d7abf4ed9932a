package main

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/containerd/ttrpc"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/guest-agent/assist"
	"github.com/agentvm/agentvm/guest-agent/boot"
	"github.com/agentvm/agentvm/guest-agent/containers"
	"github.com/agentvm/agentvm/guest-agent/listeners"
	"github.com/agentvm/agentvm/guest-agent/network"
	"github.com/agentvm/agentvm/guest-agent/sockets"
	"github.com/agentvm/agentvm/guest-agent/streams"
)

// sandboxMethods returns the table of [api.SandboxService].
func sandboxMethods(accepted *streams.Table, tasks *containers.Service, watcher *listeners.Watcher) map[string]ttrpc.Method {
	var (
		table = map[string]ttrpc.Method{}
		eth0  network.Network
	)
	api.SetUp.Serve(table, func(_ context.Context, s api.Sandbox) (api.None, error) {
		return api.None{}, eth0.SetUp(s)
	})
	api.SetAddressing.Serve(table, func(_ context.Context, a api.Addressing) (api.None, error) {
		return api.None{}, eth0.SetAddressing(a)
	})
	api.SetFilter.Serve(table, func(_ context.Context, f api.Filter) (api.None, error) { return api.None{}, eth0.SetFilter(f) })
	api.SetTrust.Serve(table, tasks.SetTrust)
	api.SetCPUs.Serve(table, func(_ context.Context, n int) (api.None, error) { return api.None{}, boot.SetCPUs(n) })
	api.StepClock.Serve(table, func(_ context.Context, by time.Duration) (time.Time, error) { return boot.StepClock(by) })
	api.AwaitListeners.Serve(table, watcher.Await)
	api.Dial.Serve(table, func(ctx context.Context, c api.Connection) (api.None, error) {
		stream, err := accepted.Take(ctx, c.Stream)
		if err != nil {
			return api.None{}, err
		}
		conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(c.Addr))
		if err != nil {
			return api.None{}, errors.Join(err, stream.Close())
		}
		go api.Join(stream, conn)
		return api.None{}, nil
	})
	api.AssistShare.Serve(table, func(ctx context.Context, id uint32) (api.None, error) {
		stream, err := accepted.Take(ctx, id)
		if err == nil {
			go assist.Serve(stream)
		}
		return api.None{}, err
	})
	api.CountOOMKills.Serve(table, tasks.CountOOMKills)
	sockets.Serve(table, accepted)
	return table
}
