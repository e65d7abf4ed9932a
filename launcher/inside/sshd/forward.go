package sshd

import (
	"context"
	"fmt"
	"io"
	"net"

	"golang.org/x/crypto/ssh"
)

// tunnel is the payload of a channel for TCP, in either direction.
type tunnel struct {
	Host       string
	Port       uint32
	OriginHost string
	OriginPort uint32
}

// Dial connects inside the sandbox. It tries both loopbacks for localhost, whatever the image's hosts file says.
func Dial(host, port string) (conn net.Conn, err error) {
	hosts := []string{host}
	if host == "localhost" {
		hosts = []string{"::1", "127.0.0.1"}
	}
	for _, host := range hosts {
		if conn, err = new(net.Dialer).DialContext(context.Background(), "tcp", net.JoinHostPort(host, port)); err == nil {
			break
		}
	}
	return conn, err
}

func dialFor(request ssh.NewChannel) (net.Conn, error) {
	if request.ChannelType() == "direct-tcpip" {
		var to tunnel
		if err := ssh.Unmarshal(request.ExtraData(), &to); err != nil {
			return nil, err
		}
		return Dial(to.Host, fmt.Sprint(to.Port))
	}
	var to struct {
		Path string
		Rest []byte `ssh:"rest"`
	}
	if err := ssh.Unmarshal(request.ExtraData(), &to); err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(context.Background(), "unix", to.Path)
}

func serveLocalForward(request ssh.NewChannel) {
	conn, err := dialFor(request)
	if err != nil {
		_ = request.Reject(ssh.ConnectionFailed, err.Error())
		return
	}
	defer conn.Close()
	if channel, requests, err := request.Accept(); err == nil {
		join(channel, requests, conn)
	}
}

// join returns when both directions have ended, or the channel has.
func join(channel ssh.Channel, requests <-chan *ssh.Request, conn net.Conn) {
	defer channel.Close()
	sent := make(chan struct{})
	go func() {
		_, _ = io.Copy(conn, channel) // an error ends a direction, as the end of the data does
		_ = conn.(interface{ CloseWrite() error }).CloseWrite()
		close(sent)
	}()
	go func() {
		ssh.DiscardRequests(requests)
		<-sent
		conn.Close()
	}()
	_, _ = io.Copy(channel, conn)
	_ = channel.CloseWrite()
	<-sent
}

// serveRemoteForwards listens on the sandbox's loopback, whichever address is asked for.
func serveRemoteForwards(client ssh.Conn, requests <-chan *ssh.Request) {
	listeners := map[uint32]net.Listener{}
	for r := range requests {
		var at struct {
			Host string
			Port uint32
		}
		var reply []byte
		ok := ssh.Unmarshal(r.Payload, &at) == nil
		switch {
		case ok && r.Type == "tcpip-forward":
			listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(at.Port)})
			if ok = err == nil; ok {
				port := uint32(listener.Addr().(*net.TCPAddr).Port)
				listeners[port], reply = listener, ssh.Marshal(struct{ Port uint32 }{port})
				go offerConnections(client, listener, tunnel{at.Host, port, "127.0.0.1", port})
			}
		case ok && r.Type == "cancel-tcpip-forward" && listeners[at.Port] != nil:
			listeners[at.Port].Close()
		default:
			ok = false
		}
		_ = r.Reply(ok, reply)
	}
}

func offerConnections(client ssh.Conn, listener net.Listener, t tunnel) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			if channel, requests, err := client.OpenChannel("forwarded-tcpip", ssh.Marshal(t)); err == nil {
				join(channel, requests, conn)
			}
		}()
	}
}
