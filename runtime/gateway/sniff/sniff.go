// Package sniff forwards what a guest sends on a TCP connection, after the
// names that it states there have been judged: the server name of a TLS
// ClientHello, and the host of each HTTP/1 request. It holds bytes back until
// then, and passes every other protocol through.
package sniff

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/agentvm/agentvm/runtime/gateway/pump"
)

// maxHead bounds a ClientHello, and the head of an HTTP request.
const maxHead = 128 << 10

// patience is how long text without a line end is held on ports other than
// HTTP's own. It may be a whole message of some other protocol.
const patience = 250 * time.Millisecond

// Protocol is what a connection turned out to speak.
type Protocol int

// TLS and HTTP state a name.
const (
	Other Protocol = iota
	TLS
	HTTP
	SSH
)

// Guest is the guest's end of a connection.
type Guest interface {
	io.Reader
	SetReadDeadline(time.Time) error
}

// Opening is how a connection starts.
type Opening struct {
	Protocol Protocol
	// Host is the server name of a ClientHello, as it was written.
	Host string
	// Bytes are all that the guest sends, from the first.
	Bytes io.Reader
}

// Open reads as much as tells the protocol, and for TLS the name. It returns io.EOF if the guest sends nothing.
func Open(guest Guest, port uint16) (o Opening, err error) {
	protocol, first := classifier{guest, port}.classify()
	if len(first) == 0 {
		return o, io.EOF
	}
	o = Opening{Protocol: protocol, Bytes: io.MultiReader(bytes.NewReader(first), guest)}
	if protocol == TLS {
		var hello bytes.Buffer
		o.Host, err = serverName(io.TeeReader(io.LimitReader(o.Bytes, maxHead), &hello))
		o.Bytes = io.MultiReader(&hello, o.Bytes)
	}
	return o, err
}

// Glance returns what a connection's first bytes say, as far as they go.
func Glance(first []byte, port uint16) (Protocol, string) {
	o, err := Open(finished{bytes.NewReader(first)}, port)
	if err != nil {
		return Other, ""
	}
	if o.Protocol == HTTP {
		if request, err := http.ReadRequest(bufio.NewReader(o.Bytes)); err == nil {
			o.Host = hostOf(request)
		}
	}
	return o.Protocol, o.Host
}

// finished is a guest that has sent all that it will.
type finished struct{ io.Reader }

func (finished) SetReadDeadline(time.Time) error { return nil }

// Stream is the guest-to-server direction of one connection.
type Stream struct {
	Server io.Writer
	// Judge is given each stated host, as it was written. It is given "" if the
	// protocol states none. An error ends the stream.
	Judge func(p Protocol, host string) error
	// NextReply returns a channel that receives the start of what the server sends next.
	NextReply func() <-chan []byte
}

// Forward returns nil when the guest has finished sending.
func (s Stream) Forward(o Opening) error {
	if o.Protocol == HTTP {
		return s.forwardHTTP(bufio.NewReader(o.Bytes))
	}
	if err := s.Judge(o.Protocol, o.Host); err != nil {
		return err
	}
	return pump.Copy(s.Server, o.Bytes)
}

type classifier struct {
	Guest Guest
	Port  uint16
}

// requestLine is looser than HTTP is, so that what a lenient server would take
// for a request is held to the strict parser.
var requestLine = regexp.MustCompile(`(?i)\sHTTP/[0-9]`)

const http2Preface = "PRI * HTTP/2.0"

// classify reads just enough to tell the protocol, and returns what it read.
func (s classifier) classify() (Protocol, []byte) {
	defer func() { _ = s.Guest.SetReadDeadline(time.Time{}) }()
	var opening []byte
	lineStart := 0
	for len(opening) < maxHead {
		seen := len(opening)
		opening = slices.Grow(opening, 2048)
		n, err := s.Guest.Read(opening[seen:cap(opening)])
		opening = opening[:seen+n]
		if len(opening) > 0 && isTLSRecord(opening[0]) {
			if len(opening) > 1 || err != nil {
				return s.classifyRecord(opening), opening
			}
			continue
		}
		for i := seen; i < len(opening); i++ {
			switch c := opening[i]; {
			case (c == '\r' || c == '\n') && i == lineStart:
				lineStart++ // servers skip empty lines
			case c == '\n' || c < ' ' && c != '\r' && c != '\t':
				return classifyLine(opening[lineStart:i]), opening
			}
		}
		if err != nil {
			return classifyLine(opening[lineStart:]), opening
		}
		if seen == 0 && s.Port != 80 {
			_ = s.Guest.SetReadDeadline(time.Now().Add(patience))
		}
	}
	if s.Port == 80 {
		return HTTP, opening
	}
	return classifyLine(opening[lineStart:]), opening
}

// classifyRecord takes bytes that start as a TLS record does. On HTTPS's port they
// are nothing else, whatever version they claim.
func (s classifier) classifyRecord(opening []byte) Protocol {
	if s.Port == 443 || len(opening) > 1 && opening[1] == tlsMajorVersion {
		return TLS
	}
	return Other
}

func classifyLine(line []byte) Protocol {
	if requestLine.Match(line) && !bytes.HasPrefix(line, []byte(http2Preface)) {
		return HTTP
	}
	if bytes.HasPrefix(line, []byte("SSH-")) {
		return SSH
	}
	return Other
}
