// Package keeper is the process that stays beside a running sandbox of `agentvm run`. It publishes its
// ports, gives its gateway the secrets that change while it runs, and stops it when it has had no session for a while.
package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/launcher/login"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/policy"
)

// Request changes what it has set.
type Request struct {
	// IdleTimeout and Ports are the policy's, and come together.
	IdleTimeout time.Duration
	Ports       []policy.PublishedPort
	// Open and Close are for ports that last until the VM stops.
	Open, Close []policy.PublishedPort
	// Secrets are added to those that the keeper has.
	Secrets *Secrets
	// Logins count only for a keeper that has had no Secrets, because it was started again beside a running sandbox.
	Logins *login.Config
	// Quit comes when the VM has been stopped.
	Quit bool
}

// Reply says what is published, and which ports could not be.
type Reply struct {
	Ports    []policy.PublishedPort
	Problems []string
}

type keeper struct {
	box     *box.Box
	place   project.Place
	secrets *secretBroker

	mu          sync.Mutex // guards the rest
	idleTimeout time.Duration
	lastBusy    time.Time
	ports       ports
}

// checkInterval is how late an idle timeout can be.
const checkInterval = time.Second

// Serve returns when the sandbox has stopped.
func Serve(ctx context.Context, b *box.Box, place project.Place) error {
	// It is the one that Start has made.
	listener, err := net.FileListener(os.NewFile(listenerFD, "keeper"))
	if err != nil {
		return err
	}
	ctx, quit := context.WithCancel(ctx)
	defer quit()
	k := &keeper{box: b, place: place, idleTimeout: time.Hour, lastBusy: time.Now(), ports: newPorts(b), secrets: newSecretBroker(place)}
	defer k.secrets.logins.Close()
	if err := k.secrets.listen(ctx); err != nil {
		return err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			k.answer(ctx, conn, quit)
		}
	}()
	for ctx.Err() == nil && b.IsRunning(ctx) {
		if stopped, err := k.stopIfIdle(ctx); stopped && err == nil {
			break
		} else if err != nil {
			logrus.WithError(err).Warn("stop the idle sandbox")
		}
		select {
		case <-ctx.Done():
		case <-time.After(checkInterval):
		}
	}
	return nil
}

func (k *keeper) stopIfIdle(ctx context.Context) (stopped bool, err error) {
	lock, err := k.place.TryChange()
	if err == nil {
		defer lock.Close()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if errors.Is(err, project.ErrBusy) || k.place.HasSessions() {
		k.lastBusy, err = time.Now(), nil
	}
	if err != nil || time.Since(k.lastBusy) < k.idleTimeout {
		return false, err
	}
	k.ports.closeAll()
	return true, k.box.Stop(ctx)
}

func (k *keeper) answer(ctx context.Context, conn net.Conn, quit func()) {
	defer conn.Close()
	var r Request
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return
	}
	if err := json.NewDecoder(conn).Decode(&r); err != nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if r.IdleTimeout > 0 {
		k.idleTimeout, k.lastBusy, k.ports.ofPolicy = r.IdleTimeout, time.Now(), r.Ports
	}
	k.secrets.configure(r)
	var reply Reply
	if r.Quit {
		defer quit()
		k.ports.closeAll()
	} else {
		reply = k.ports.change(ctx, r)
	}
	_ = json.NewEncoder(conn).Encode(reply) // the client may have gone
}
