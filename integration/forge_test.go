//go:build integration

package integration

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"net"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"testing"

	"golang.org/x/crypto/ssh"
)

// forge serves the repositories in dir through git's own server, to whoever has the token.
func forge(t *testing.T, dir, token string) http.Handler {
	git, err := exec.LookPath("git")
	must(t, err)
	server := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=agent"}}
	return http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != token {
			out.Header().Set("WWW-Authenticate", `Basic realm="forge"`)
			out.WriteHeader(http.StatusUnauthorized)
			return
		}
		r.TransferEncoding = nil // package cgi refuses it, and git reads to the end
		server.ServeHTTP(out, r)
	})
}

// serveForgeOverSSH does the same on port 22, for whoever has the key.
func serveForgeOverSSH(t *testing.T, dir string, key ssh.PublicKey) {
	_, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	signer, err := ssh.NewSignerFromKey(private)
	must(t, err)
	config := &ssh.ServerConfig{PublicKeyCallback: func(_ ssh.ConnMetadata, offered ssh.PublicKey) (*ssh.Permissions, error) {
		if !bytes.Equal(offered.Marshal(), key.Marshal()) {
			return nil, errors.New("another key")
		}
		return &ssh.Permissions{}, nil
	}}
	config.AddHostKey(signer)
	w.Internet.SSH.Store(new(func(conn net.Conn) {
		if _, channels, requests, err := ssh.NewServerConn(conn, config); err == nil {
			go ssh.DiscardRequests(requests)
			for channel := range channels {
				serveGitShell(t.Context(), dir, channel)
			}
		}
	}))
	t.Cleanup(func() { w.Internet.SSH.Store(nil) })
}

func serveGitShell(ctx context.Context, dir string, offered ssh.NewChannel) {
	channel, requests, err := offered.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	for r := range requests {
		var asked struct{ Command string }
		isExec := r.Type == "exec" && ssh.Unmarshal(r.Payload, &asked) == nil
		if _ = r.Reply(isExec, nil); isExec {
			cmd := exec.CommandContext(ctx, "git", "shell", "-c", asked.Command)
			cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = dir, channel, channel, channel.Stderr()
			_ = cmd.Run() // the status tells
			_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(cmd.ProcessState.ExitCode())}))
			return
		}
	}
}
