// Package daemon finds the containerd that a user's commands talk to, and starts a
// private one for a user who may not use the system's.
//
// Root's private containerd is a plain one. Anybody else's runs under RootlessKit, in
// the host's network. Its clients stay outside that namespace, and so can mount nothing.
package daemon

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"time"

	version "github.com/containerd/containerd/api/services/version/v1"
	"github.com/containerd/containerd/v2/defaults"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"
)

// Daemon is a containerd.
type Daemon struct {
	// Address is the path of its socket.
	Address string
	// Private is set for the one that [Ensure] starts.
	Private bool
}

// ErrNone says that this user can reach no containerd.
var ErrNone = errors.New("no containerd is running that this user may use")

// Find returns the containerd in CONTAINERD_ADDRESS, or else the system's if this user
// can connect to it, or else the private one if that runs. It starts nothing.
func Find(ctx context.Context) (Daemon, error) {
	own, err := runtimePath()
	private := Daemon{Address: files(own).socket(), Private: true}
	if address := strings.TrimPrefix(os.Getenv("CONTAINERD_ADDRESS"), "unix://"); address != "" {
		return Daemon{Address: address, Private: address == private.Address}, nil
	}
	switch {
	case listens(ctx, defaults.DefaultAddress):
		return Daemon{Address: defaults.DefaultAddress}, nil
	case err != nil:
		return Daemon{}, err
	case listens(ctx, private.Address):
		return private, nil
	case ctx.Err() != nil:
		return Daemon{}, ctx.Err()
	}
	return Daemon{}, ErrNone
}

// Ensure is [Find], but starts the private containerd if there is none. That outlives
// the caller. progress, which may be nil, is told of a start.
func Ensure(ctx context.Context, progress func(string)) (Daemon, error) {
	// A private one may still be starting, which the lock waits for.
	if d, err := Find(ctx); !errors.Is(err, ErrNone) && (!d.Private || os.Getenv("CONTAINERD_ADDRESS") != "") {
		return d, err
	}
	f, unlock, err := lockFiles(ctx)
	if err != nil {
		return Daemon{}, err
	}
	defer unlock()
	if !listens(ctx, f.socket()) {
		if progress != nil {
			progress("starting a private containerd")
		}
		if err := start(ctx, f); err != nil {
			return Daemon{}, err
		}
	}
	return Daemon{Address: f.socket(), Private: true}, nil
}

// Version asks the containerd at an address for its own.
func Version(ctx context.Context, address string, options ...grpc.CallOption) (string, error) {
	conn, err := grpc.NewClient("unix:"+address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	reply, err := version.NewVersionClient(conn).Version(ctx, &emptypb.Empty{}, options...)
	return reply.GetVersion(), err
}

func dial(ctx context.Context, address string) (net.Conn, error) {
	return (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "unix", address)
}

func listens(ctx context.Context, address string) bool {
	conn, err := dial(ctx, address)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// pause waits between two looks at something that sends no word.
func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(10 * time.Millisecond):
		return nil
	}
}
