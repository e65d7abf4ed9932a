package world

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
)

// serveWeb serves HTTP on ports 80 and 8080, and HTTPS on 443, at every address.
func (i *Internet) serveWeb(ctx context.Context) error {
	for _, port := range []string{"80", "8080", "443"} {
		listener, err := listen(ctx, ":"+port)
		if err != nil {
			return err
		}
		server := &httptest.Server{Listener: listener, EnableHTTP2: true, Config: &http.Server{
			Handler: http.HandlerFunc(i.ServeHTTP), ErrorLog: log.New(io.Discard, "", 0),
			ConnState: func(conn net.Conn, state http.ConnState) {
				if state == http.StateNew {
					i.record("tcp " + conn.LocalAddr().String())
				}
			},
		}}
		if port != "443" {
			server.Start()
			continue
		}
		server.TLS = &tls.Config{Certificates: []tls.Certificate{i.Certificate}, NextProtos: []string{"h2", "http/1.1"}, GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			i.record("tls " + hello.ServerName)
			return nil, nil
		}}
		server.StartTLS()
	}
	return nil
}

// Host has a handler serve a host's requests, until undo is called.
func (i *Internet) Host(host string, site http.Handler) (undo func()) {
	i.sites.Store(host, site)
	return func() { i.sites.Delete(host) }
}

// ServeHTTP serves the sites of [Internet.Host], and otherwise as [Pages] does.
func (i *Internet) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	i.record("http " + r.Host)
	if site, ok := i.sites.Load(r.Host); ok {
		site.(http.Handler).ServeHTTP(w, r)
		return
	}
	Pages(w, r)
}

// Pages greets, except that /noise?bytes=N sends [Noise] and /sum answers
// with the SHA-256 of the request's body.
func Pages(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/noise":
		n, _ := strconv.ParseInt(r.URL.Query().Get("bytes"), 10, 64)
		_, _ = io.Copy(w, Noise(n))
	case "/sum":
		fmt.Fprintln(w, Sum(r.Body))
	default:
		fmt.Fprintf(w, "hello from %s\n", r.Host)
	}
}

// Noise returns n bytes that look random, and are the same every time.
func Noise(n int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), n) }

// Sum returns the SHA-256 of what can be read from r, in hex.
func Sum(r io.Reader) string {
	hash := sha256.New()
	_, _ = io.Copy(hash, r)
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// Greeting is what the server on port 22 says first. It then echoes.
const Greeting = "SSH-2.0-mock\n"

func (i *Internet) serveGreeter(ctx context.Context) error {
	listener, err := listen(ctx, ":22")
	if err != nil {
		return err
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			i.record("tcp " + conn.LocalAddr().String())
			go func() {
				defer conn.Close()
				if serve := i.SSH.Load(); serve != nil {
					(*serve)(conn)
					return
				}
				fmt.Fprint(conn, Greeting)
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	return nil
}

// serveUDPEcho echoes datagrams on port 7 of api.test and dual.test.
func (i *Internet) serveUDPEcho(ctx context.Context) error {
	for _, address := range []string{APIAddress, APIAddress6} {
		socket, err := new(net.ListenConfig).ListenPacket(ctx, "udp", net.JoinHostPort(address, "7"))
		if err != nil {
			return err
		}
		go func() {
			for buf := make([]byte, 1<<16); ; {
				n, peer, err := socket.ReadFrom(buf)
				if err != nil {
					return
				}
				i.record("udp " + socket.LocalAddr().String())
				_, _ = socket.WriteTo(buf[:n], peer)
			}
		}()
	}
	return nil
}
