package sniff

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/textproto"
	"net/url"
	"regexp"
	"strings"

	"github.com/agentvm/agentvm/runtime/gateway/pump"
)

// ErrMalformed is the class of errors for bytes that start as TLS or HTTP, and
// from which no name can be read with certainty.
var ErrMalformed = errors.New("malformed")

// forwardHTTP forwards each request's head byte for byte, but for an upgrade to HTTP/2.
func (s Stream) forwardHTTP(guest *bufio.Reader) error {
	for first := true; ; {
		head, err := readSection(guest)
		if errors.Is(err, io.EOF) && len(head) == 0 {
			return nil
		}
		if err != nil {
			return err
		}
		if len(bytes.TrimSpace(head)) == 0 {
			continue // an empty line between requests
		}
		request, err := parseHead(head)
		if err != nil {
			return fmt.Errorf("%w HTTP: %w", ErrMalformed, err)
		}
		if err := s.Judge(HTTP, hostOf(request)); err != nil {
			return err
		}
		// After that upgrade, requests would name their hosts in a form that is not read here.
		if strings.Contains(strings.ToLower(strings.Join(request.Header.Values("Upgrade"), ",")), "h2c") {
			head = upgradeHeader.ReplaceAll(head, nil)
			request.Header.Del("Upgrade")
		}
		var reply <-chan []byte
		// After the first request, the next bytes could be the reply to an earlier one.
		if first && (request.Method == http.MethodConnect || request.Header.Get("Upgrade") != "") {
			reply = s.NextReply()
		}
		first = false
		if _, err := s.Server.Write(head); err != nil {
			return err
		}
		if err := s.forwardBody(request, guest); err != nil {
			return err
		}
		if reply != nil && leavesHTTP(request, <-reply) {
			return pump.Copy(s.Server, guest)
		}
	}
}

// readSection reads up to and including an empty line.
func readSection(r *bufio.Reader) ([]byte, error) {
	var section []byte
	for lineStart := 0; len(section) < maxHead; {
		part, err := r.ReadSlice('\n')
		section = append(section, part...)
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if line := string(section[lineStart:]); err != nil || line == "\r\n" || line == "\n" {
			return section, err
		}
		lineStart = len(section)
	}
	return nil, fmt.Errorf("%w HTTP: headers of more than %d bytes", ErrMalformed, maxHead)
}

// parseHead also refuses the heads that net/http would quietly repair, because
// the server gets the original and might read it another way.
func parseHead(head []byte) (*http.Request, error) {
	request, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(head)))
	if err != nil {
		return nil, err
	}
	_, fields, _ := bytes.Cut(head, []byte("\n"))
	written, err := textproto.NewReader(bufio.NewReader(bytes.NewReader(fields))).ReadMIMEHeader()
	if err != nil {
		return nil, err
	}
	for name := range written {
		if strings.Contains(name, " ") {
			return nil, errors.New("a header's name holds a space")
		}
	}
	if host := written.Get("Host"); host != "" && !strings.EqualFold(hostname(host), hostOf(request)) {
		return nil, errors.New("the Host header and the request's target differ")
	}
	chunked := len(request.TransferEncoding) > 0
	if _, encoded := written["Transfer-Encoding"]; encoded && (!chunked || written["Content-Length"] != nil) {
		return nil, errors.New("the body's length is ambiguous")
	}
	return request, nil
}

func hostOf(request *http.Request) string { return hostname(request.Host) }

func hostname(hostPort string) string { return (&url.URL{Host: hostPort}).Hostname() }

func (s Stream) forwardBody(request *http.Request, guest *bufio.Reader) error {
	if len(request.TransferEncoding) == 0 {
		_, err := io.CopyN(s.Server, guest, max(request.ContentLength, 0))
		return err
	}
	chunks := httputil.NewChunkedWriter(s.Server)
	if _, err := io.Copy(chunks, httputil.NewChunkedReader(guest)); err != nil {
		return err
	}
	trailers, err := readSection(guest)
	if err == nil {
		err = chunks.Close()
	}
	if err == nil {
		_, err = s.Server.Write(trailers)
	}
	return err
}

var (
	upgradeHeader = regexp.MustCompile(`(?im)^upgrade:.*\n([ \t].*\n)*`)
	switched      = regexp.MustCompile(`^HTTP/1\.[01] 101`)
	connected     = regexp.MustCompile(`^HTTP/1\.[01] 2`)
)

// leavesHTTP reports whether the server agreed to speak something else from here on.
func leavesHTTP(request *http.Request, reply []byte) bool {
	if request.Method == http.MethodConnect {
		return connected.Match(reply)
	}
	return switched.Match(reply)
}
