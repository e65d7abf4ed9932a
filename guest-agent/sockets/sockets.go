// Package sockets is the guest's end of the Unix sockets that the host forwards.
// Only bytes are carried: the kernel closes a descriptor that a client sends.
package sockets

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"

	"github.com/containerd/ttrpc"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/guest-agent/streams"
)

// pulseConfig is needed because both ends take a Unix socket as proof that they share memory.
const pulseConfig = "enable-shm = no\nautospawn = no\n"

type service struct {
	streams *streams.Table
	prepare func() error

	mu        sync.Mutex
	listeners map[api.Socket]*net.UnixListener
}

// Serve adds the methods for sockets to a service's table.
func Serve(table map[string]ttrpc.Method, accepted *streams.Table) {
	s := &service{streams: accepted, listeners: map[api.Socket]*net.UnixListener{}, prepare: sync.OnceValue(func() error {
		if err := os.MkdirAll(api.SocketDir, 0o700); err != nil {
			return err
		}
		return os.WriteFile(api.PulseConfig, []byte(pulseConfig), 0o644)
	})}
	api.ListenSocket.Serve(table, s.listen)
	api.AcceptSocket.Serve(table, s.accept)
	api.CloseSocket.Serve(table, s.close)
}

func (s *service) listen(_ context.Context, socket api.Socket) (api.None, error) {
	if err := s.prepare(); err != nil {
		return api.None{}, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket.Path()})
	if err != nil {
		return api.None{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners[socket] = listener
	// The host's kernel judges each connection, by the mode of the real socket.
	return api.None{}, os.Chmod(socket.Path(), 0o666)
}

func (s *service) listener(socket api.Socket) (*net.UnixListener, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if listener := s.listeners[socket]; listener != nil {
		return listener, nil
	}
	return nil, fmt.Errorf("no socket %d", socket)
}

func (s *service) accept(ctx context.Context, client api.SocketClient) (api.None, error) {
	stream, err := s.streams.Take(ctx, client.Stream)
	if err != nil {
		return api.None{}, err
	}
	var conn *net.UnixConn
	listener, err := s.listener(client.Socket)
	if err == nil {
		conn, err = listener.AcceptUnix()
	}
	if err != nil {
		return api.None{}, errors.Join(err, stream.Close())
	}
	go api.JoinSocket(stream, conn)
	return api.None{}, nil
}

func (s *service) close(_ context.Context, socket api.Socket) (api.None, error) {
	listener, err := s.listener(socket)
	if err != nil {
		return api.None{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.listeners, socket)
	return api.None{}, listener.Close()
}
