package sniff

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

var errEvil = errors.New("evil")

// forward returns what reached a server that answers with reply, and the hosts that were judged.
func forward(guest io.Reader, reply string) (sent string, hosts []string, err error) {
	var server bytes.Buffer
	opening, err := Open(finished{guest}, 80)
	if errors.Is(err, io.EOF) && opening.Bytes == nil {
		return "", nil, nil
	} else if err != nil {
		return "", nil, err
	}
	err = Stream{
		Server: &server,
		Judge: func(_ Protocol, host string) error {
			if hosts = append(hosts, host); host == "evil.test" {
				return errEvil
			}
			return nil
		},
		NextReply: func() <-chan []byte {
			c := make(chan []byte, 1)
			c <- []byte(reply)
			return c
		},
	}.Forward(opening)
	return server.String(), hosts, err
}

func clientHello(t testing.TB, name string) string {
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: name}).HandshakeContext(context.Background()) }()
	buf := make([]byte, 16<<10)
	n, err := server.Read(buf)
	if err != nil {
		t.Fatal(err)
	}
	return string(buf[:n])
}

// inRecords cuts a ClientHello into TLS records of ten bytes.
func inRecords(hello string) (records string) {
	for chunk := range slices.Chunk([]byte(hello[5:]), 10) {
		records += hello[:3] + string([]byte{0, byte(len(chunk))}) + string(chunk)
	}
	return records
}

const (
	good    = "GET / HTTP/1.1\r\nhOsT: a.test:80\r\n\r\n"
	evil    = "GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n"
	upgrade = "GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: websocket\r\n\r\n"
	post    = "POST / HTTP/1.1\r\nHost: a.test\r\n"
	chunked = "Transfer-Encoding: chunked\r\n"
)

func TestForward(t *testing.T) {
	hello := clientHello(t, "a.test")
	for name, c := range map[string]struct {
		// passes must reach the server as it is, and stopped must not.
		passes, stopped, reply string
		hosts                  []string
		err                    error
	}{
		"nothing":            {},
		"TLS":                {passes: hello + "more", hosts: []string{"a.test"}},
		"TLS without a name": {passes: clientHello(t, "192.0.2.1"), hosts: []string{""}},
		"TLS in pieces":      {stopped: inRecords(clientHello(t, "evil.test")), hosts: []string{"evil.test"}, err: errEvil},
		"alert before TLS":   {stopped: "\x15\x03\x01\x00\x02\x01\x5a" + clientHello(t, "evil.test"), hosts: []string{"evil.test"}, err: errEvil},
		"pipelined CONNECT": {
			passes: good + "CONNECT a.test:80 HTTP/1.1\r\n\r\n", stopped: evil, reply: "HTTP/1.1 200 OK",
			hosts: []string{"a.test", "a.test", "evil.test"}, err: errEvil,
		},
		"broken TLS":         {stopped: hello[:100], err: ErrMalformed},
		"SSH":                {passes: "SSH-2.0-x\r\n" + evil, hosts: []string{""}},
		"binary":             {passes: "\x00\x00\x00\x08", hosts: []string{""}},
		"second request":     {passes: good, stopped: evil, hosts: []string{"a.test", "evil.test"}, err: errEvil},
		"empty lines first":  {stopped: "\r\n\r\n" + evil, hosts: []string{"evil.test"}, err: errEvil},
		"no host":            {passes: "GET / HTTP/1.0\n\n", hosts: []string{""}},
		"request in a body":  {passes: post + "Content-Length: 35\r\n\r\n" + evil + good, hosts: []string{"a.test", "a.test"}},
		"upgrade granted":    {passes: upgrade + "\x81\x00", reply: "HTTP/1.1 101 OK", hosts: []string{"a.test"}},
		"upgrade ignored":    {passes: upgrade, stopped: evil, reply: "HTTP/1.1 200 OK", hosts: []string{"a.test", "evil.test"}, err: errEvil},
		"chunks and trailer": {passes: post + chunked + "\r\n1\r\nx\r\n0\r\nT: 1\r\n\r\n" + good, hosts: []string{"a.test", "a.test"}},
		"lenient syntax":     {stopped: "get  / http/1.1\r\nHost: evil.test\r\n\r\n", err: ErrMalformed},
		"two hosts":          {stopped: post + "Host: evil.test\r\n\r\n", err: ErrMalformed},
		"spaced host":        {stopped: post + "Host : evil.test\r\n\r\n", err: ErrMalformed},
		"target and host":    {stopped: "GET http://a.test/ HTTP/1.1\r\nHost: evil.test\r\n\r\n", err: ErrMalformed},
		"two lengths":        {stopped: post + chunked + "Content-Length: 0\r\n\r\n0\r\n\r\n", err: ErrMalformed},
		"endless headers":    {stopped: post + strings.Repeat("A: b\r\n", maxHead), err: ErrMalformed},
	} {
		input := c.passes + c.stopped
		for _, guest := range []io.Reader{strings.NewReader(input), iotest.OneByteReader(strings.NewReader(input))} {
			if sent, hosts, err := forward(guest, c.reply); sent != c.passes || !slices.Equal(hosts, c.hosts) || !errors.Is(err, c.err) {
				t.Errorf("%s: sent %.100q after judging %q, and got %v; want %q and %v", name, sent, hosts, err, c.hosts, c.err)
			}
		}
	}
}

func TestNoUpgradeToHTTP2(t *testing.T) {
	const head = "GET / HTTP/1.1\r\nHost: a.test\r\n"
	sent, _, err := forward(strings.NewReader(head+"UPGRADE: x,\r\n h2c\r\n\r\n"+evil), "HTTP/1.1 101 ")
	if sent != head+"\r\n" || !errors.Is(err, errEvil) {
		t.Errorf("the server got %q, %v", sent, err)
	}
}

func FuzzForward(f *testing.F) {
	for _, seed := range []string{good + evil, clientHello(f, "a.test"), post + chunked + "\r\n1\r\nx\r\n0\r\n\r\n", upgrade} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		sent, hosts, _ := forward(strings.NewReader(input), "HTTP/1.1 200 OK")
		if sent != "" && (len(hosts) == 0 || hosts[0] == "evil.test") {
			t.Errorf("sent %q after judging %q", sent, hosts)
		}
	})
}
