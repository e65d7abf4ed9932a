// Package agentlink is the file server's line to the guest agent. The server asks,
// and the guest can only answer, in a bounded line. A guest that lies or stays
// silent loses its own events and interruptions, and nothing else.
package agentlink

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"sync"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/fdpass"
)

// maxAnswerBytes has room for as many numbers as an honest agent sends.
const maxAnswerBytes = 1 << 20

// Link is safe for concurrent use.
type Link struct {
	attached chan struct{}

	mu      sync.Mutex // held for a question and its answer
	conn    net.Conn
	answers *bufio.Scanner
}

// New returns a link on which questions wait for Attach.
func New() *Link { return &Link{attached: make(chan struct{})} }

// Attach takes the socket that leads to the agent.
func (l *Link) Attach(socket *os.File) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn != nil {
		return errors.New("the guest agent is linked already")
	}
	conn, err := fdpass.Conn(socket)
	if err != nil {
		return err
	}
	l.conn, l.answers = conn, bufio.NewScanner(conn)
	l.answers.Buffer(nil, maxAnswerBytes)
	close(l.attached)
	return nil
}

// Ask waits for the agent's answer.
func (l *Link) Ask(q api.ShareQuestion) (a api.ShareAnswer, err error) {
	<-l.attached
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := json.NewEncoder(l.conn).Encode(q); err != nil {
		return a, err
	}
	if !l.answers.Scan() {
		return a, cmp.Or(l.answers.Err(), io.EOF)
	}
	err = json.Unmarshal(l.answers.Bytes(), &a)
	a.Watched = a.Watched[:min(len(a.Watched), api.MaxWatched)]
	return a, err
}
