package sandbox

import (
	"bufio"
	"context"
	"fmt"
	"io"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// joinShareToAgent carries the file server's questions to the guest agent, and the
// answers back, for as long as the sandbox lives. Only the jailed server reads them.
func (s *Sandbox) joinShareToAgent() {
	server, err := s.share.AgentLink(s.life)
	if err != nil {
		s.Fail(fmt.Errorf("link the file server to the guest: %w", err))
		return
	}
	defer server.Close()
	defer context.AfterFunc(s.life, func() { server.Close() })()
	// A guest that is starting is not troubled before there is a question.
	questions := bufio.NewReader(server)
	if _, err := questions.Peek(1); err != nil {
		return
	}
	stream, err := s.agent.Open(s.life, api.AssistShare)
	if err != nil {
		return // the guest is lost, or does without events and interruptions
	}
	s.parts.Go(func() { _, _ = io.Copy(stream, questions) }) // either direction ends with the sandbox
	_, _ = io.Copy(server, stream)
}
