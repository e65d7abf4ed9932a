package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
	"github.com/google/nftables"
	"github.com/miekg/dns"
)

// flushRules does what root can, and prints how many tables there were.
func flushRules(string) error {
	conn := &nftables.Conn{}
	tables, err := conn.ListTables()
	conn.FlushRuleset()
	fmt.Println("tables", len(tables))
	if err != nil {
		return err
	}
	return conn.Flush()
}

// refuser prints who refuses a datagram: the guest's own rules fail the send itself.
func refuser(address string) error {
	conn, err := new(net.Dialer).DialContext(context.Background(), "udp", address)
	if err != nil {
		return err
	}
	if _, err := conn.Write([]byte("x")); errors.Is(err, os.ErrPermission) {
		_, err = fmt.Println("guest")
		return err
	}
	_, err = fmt.Println("not the guest")
	return err
}

func withKey() http.Header { return http.Header{"Authorization": {"Bearer " + os.Getenv("KEY")}} }

// get prints the protocol, the body and the trailers.
func get(address string) error {
	request, err := http.NewRequestWithContext(context.Background(), http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	request.Header = withKey()
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	fmt.Println(response.Proto)
	if _, err := io.Copy(os.Stdout, response.Body); err != nil {
		return err
	}
	return response.Trailer.Write(os.Stdout)
}

// rawTLS sends its input as it is, and prints what comes back.
func rawTLS(address string) error {
	conn, err := new(tls.Dialer).DialContext(context.Background(), "tcp", address)
	if err != nil {
		return err
	}
	go func() { _, _ = io.Copy(conn, os.Stdin) }()
	_, err = io.Copy(os.Stdout, conn)
	return err
}

// talk prints the answer to each of two messages.
func talk(address string) error {
	header := withKey()
	header.Set("Sec-WebSocket-Extensions", "permessage-deflate")
	conn, _, _, err := ws.Dialer{Header: ws.HandshakeHeaderHTTP(header)}.Dial(context.Background(), address)
	for i := 0; i < 2 && err == nil; i++ {
		var answer []byte
		if err = wsutil.WriteClientText(conn, fmt.Append(nil, "message", i)); err == nil {
			answer, err = wsutil.ReadServerText(conn)
			fmt.Printf("%s\n", answer)
		}
	}
	return err
}

// flood takes "COUNT FORMAT SERVER", and looks up a name for each number, a few at a time.
func flood(argument string) error {
	var (
		count          int
		format, server string
	)
	_, scanErr := fmt.Sscan(argument, &count, &format, &server)
	conn, err := dns.Dial("udp", server)
	const atOnce = 50
	for err = errors.Join(scanErr, err); count > 0 && err == nil; count -= atOnce {
		for i := 0; i < atOnce && err == nil; i++ {
			err = conn.WriteMsg(new(dns.Msg).SetQuestion(fmt.Sprintf(format, count-i), dns.TypeA))
		}
		_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		for range atOnce {
			_, _ = conn.ReadMsgHeader(nil) // some may be lost
		}
	}
	return err
}

// holdFlows takes "COUNT URL", and makes that many connections with a request on each.
// It says so, and keeps them until it is stopped.
func holdFlows(argument string) error {
	var (
		count   int
		address string
	)
	_, scanErr := fmt.Sscan(argument, &count, &address)
	target, err := url.Parse(address)
	if err := errors.Join(scanErr, err); err != nil {
		return err
	}
	addrs, err := net.DefaultResolver.LookupHost(context.Background(), target.Hostname())
	conns := make([]net.Conn, count)
	for i := 0; i < count && err == nil; i++ {
		conns[i], err = openFlow(target, addrs[0])
	}
	if err != nil {
		return err
	}
	fmt.Println("holding")
	defer runtime.KeepAlive(conns)
	return pause("")
}

func openFlow(target *url.URL, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(context.Background(), map[bool]string{true: "udp", false: "tcp"}[target.Scheme == "udp"],
		net.JoinHostPort(addr, map[string]string{"udp": "7", "http": "80", "https": "443"}[target.Scheme]))
	if err != nil {
		return nil, err
	}
	if target.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: target.Hostname(), InsecureSkipVerify: true, CurvePreferences: []tls.CurveID{tls.X25519}})
	}
	fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\n\r\n", target.RequestURI(), target.Host)
	answer := make([]byte, 1024)
	if _, err := conn.Read(answer); err != nil || target.Scheme != "udp" && !strings.HasPrefix(string(answer), "HTTP/1.1 200") {
		return nil, errors.Join(err, fmt.Errorf("the answer was %.100q", answer))
	}
	return conn, nil
}
