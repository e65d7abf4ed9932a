// Package sshd serves SSH inside a sandbox, on the streams of an exec: shells, commands, SFTP
// and forwarded ports. It asks for no key, because only a user of containerd can reach it.
package sshd

import (
	"crypto/ed25519"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/crypto/ssh"
)

// streams are a connection.
type streams struct {
	io.Reader
	io.WriteCloser
}

func (streams) LocalAddr() net.Addr              { return &net.UnixAddr{} }
func (streams) RemoteAddr() net.Addr             { return &net.UnixAddr{} }
func (streams) SetDeadline(time.Time) error      { return nil }
func (streams) SetReadDeadline(time.Time) error  { return nil }
func (streams) SetWriteDeadline(time.Time) error { return nil }

// Serve returns when the client has gone.
func Serve(in, out *os.File) error {
	_, key, keyErr := ed25519.GenerateKey(nil)
	signer, err := ssh.NewSignerFromKey(key)
	if err := errors.Join(keyErr, err); err != nil {
		return err
	}
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(signer)
	conn, channels, requests, err := ssh.NewServerConn(streams{in, out}, config)
	if err != nil {
		return err
	}
	go serveRemoteForwards(conn, requests)
	for channel := range channels {
		switch channel.ChannelType() {
		case "session":
			go serveSession(channel)
		case "direct-tcpip", "direct-streamlocal@openssh.com":
			go serveLocalForward(channel)
		default:
			_ = channel.Reject(ssh.UnknownChannelType, "not supported")
		}
	}
	return nil
}
