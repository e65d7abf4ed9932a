// probe does, inside test containers, the few things that busybox cannot.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
)

var commands = map[string]func(argument string) error{
	"pause":      pause,
	"euid":       func(string) error { _, err := fmt.Println("Effective uid:", os.Geteuid()); return err },
	"web":        func(address string) error { return web("tcp", address) },
	"unix-web":   func(path string) error { return web("unix", path) },
	"unix-get":   unixGet,
	"unix-crowd": unixCrowd,
	"udp-echo":   udpEcho,
	"udp-ask":    udpAsk,
	"hold-mib":   holdMemory,

	"flush-rules": flushRules,
	"refuser":     refuser,
	"get":         get,
	"tls":         rawTLS,
	"websocket":   talk,
	"flood":       flood,
	"hold-flows":  holdFlows,
}

func main() {
	args := slices.Concat(os.Args[1:], []string{"", ""})
	command := commands[args[0]]
	if command == nil {
		logrus.Fatalf("no command %q", args[0])
	}
	if err := command(args[1]); err != nil {
		logrus.Fatal(err)
	}
}

// pause stands in for a pod's pause container. Ignoring SIGCHLD reaps orphans.
func pause(string) error {
	signal.Ignore(syscall.SIGCHLD)
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	<-stop
	return nil
}

// web tells each client its address. It stands in for nginx and httpd.
func web(network, address string) error {
	_ = os.MkdirAll("/var/run", 0o755)
	_ = os.WriteFile("/var/run/nginx.pid", []byte(strconv.Itoa(os.Getpid())), 0o644)
	listener, err := new(net.ListenConfig).Listen(context.Background(), network, address)
	if err != nil {
		return err
	}
	fmt.Println("httpd is listening")
	return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/echo" {
			_ = http.NewResponseController(w).EnableFullDuplex()
			_, _ = io.Copy(w, r.Body)
			return
		}
		host, _, _ := net.SplitHostPort(r.RemoteAddr)
		fmt.Fprintln(w, "hello to", host)
	}))
}

func unixGet(path string) error {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
	if err != nil {
		return err
	}
	fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
	_, err = io.Copy(os.Stdout, conn)
	return err
}

func udpEcho(address string) error {
	socket, err := new(net.ListenConfig).ListenPacket(context.Background(), "udp", address)
	if err != nil {
		return err
	}
	for buf := make([]byte, 1<<16); ; {
		if n, peer, err := socket.ReadFrom(buf); err == nil {
			_, _ = socket.WriteTo(buf[:n], peer)
		}
	}
}

// udpAsk prints "echoed", "refused" or "silent".
func udpAsk(address string) error {
	conn, err := new(net.Dialer).DialContext(context.Background(), "udp", address)
	if err != nil {
		return err
	}
	outcome, message := "silent", bytes.Repeat([]byte("x"), 4000)
	for try := 0; try < 5 && outcome == "silent"; try++ {
		reply := make([]byte, 2*len(message))
		_, writeErr := conn.Write(message)
		_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		if n, err := conn.Read(reply); errors.Is(errors.Join(writeErr, err), syscall.ECONNREFUSED) {
			outcome = "refused"
		} else if bytes.Equal(reply[:n], message) {
			outcome = "echoed"
		}
	}
	_, err = fmt.Println(outcome)
	return err
}

// holdMemory touches that many MiB, says so, and keeps them until it is stopped.
func holdMemory(size string) error {
	mebibytes, err := strconv.Atoi(size)
	if err != nil {
		return err
	}
	if _, err := syscall.Mmap(-1, 0, mebibytes<<20, syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE|syscall.MAP_POPULATE); err != nil {
		return err
	}
	fmt.Println("holding")
	return pause("")
}
