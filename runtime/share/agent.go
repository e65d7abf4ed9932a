package share

import (
	"context"
	"net"

	"github.com/agentvm/agentvm/runtime/fdpass"
	"github.com/agentvm/agentvm/runtime/share/agentlink"
	"github.com/agentvm/agentvm/runtime/share/exportfs"
	"github.com/agentvm/agentvm/runtime/share/lockwait"
	"github.com/agentvm/agentvm/runtime/share/notify"
	"github.com/agentvm/agentvm/runtime/share/vhostuser"
)

// AgentLink returns the connection on which the server asks the guest agent for help.
func (s *Server) AgentLink(ctx context.Context) (net.Conn, error) {
	ours, theirs, err := fdpass.ConnPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if err := s.Call(ctx, request{Agent: true}, theirs); err != nil {
		ours.Close()
		return nil, err
	}
	return ours, nil
}

// withAgent adds to a server what takes that help: locks that wait, and events.
func withAgent(server *exportfs.Server) (vhostuser.Handler, *agentlink.Link) {
	link := agentlink.New()
	relay := notify.New(server, link)
	go relay.Run()
	return lockwait.New(relay.Handle, link).Handle, link
}
