// Package sniff forwards what a guest sends on a TCP connection, after the
// names that it states there have been judged: the server name of a TLS
// ClientHello, and the host of each HTTP/1 request. It holds bytes back until
// then, and passes every other protocol through.
package sniff

import (
	"bufio"
	"bytes"
	"io"
	"regexp"
	"slices"
	"time"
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

// Stream is the guest-to-server direction of one connection.
type Stream struct {
	Guest  Guest
	Server io.Writer
	Port   uint16
	// Judge is given each stated host, as it was written. It is given "" if the
	// protocol states none. An error ends the stream.
	Judge func(p Protocol, host string) error
	// NextReply returns a channel that receives the start of what the server sends next.
	NextReply func() <-chan []byte
}

// Forward returns nil when the guest has finished sending.
func (s Stream) Forward() error {
	protocol, opening := s.classify()
	if len(opening) == 0 {
		return nil
	}
	guest := io.MultiReader(bytes.NewReader(opening), s.Guest)
	host := ""
	switch protocol {
	case HTTP:
		return s.forwardHTTP(bufio.NewReader(guest))
	case TLS:
		var (
			hello bytes.Buffer
			err   error
		)
		if host, err = serverName(io.TeeReader(io.LimitReader(guest, maxHead), &hello)); err != nil {
			return err
		}
		guest = io.MultiReader(&hello, guest)
	case Other, SSH:
	}
	if err := s.Judge(protocol, host); err != nil {
		return err
	}
	_, err := io.Copy(s.Server, guest)
	return err
}

// requestLine is looser than HTTP is, so that what a lenient server would take
// for a request is held to the strict parser.
var requestLine = regexp.MustCompile(`(?i)\sHTTP/[0-9]`)

const http2Preface = "PRI * HTTP/2.0"

// classify reads just enough to tell the protocol, and returns what it read.
func (s Stream) classify() (Protocol, []byte) {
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
func (s Stream) classifyRecord(opening []byte) Protocol {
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
