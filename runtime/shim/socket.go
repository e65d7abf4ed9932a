package shim

import (
	"context"
	"time"

	task "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/ttrpc"
)

// answerTimeout is how long a shim that neither answers nor hangs up is waited for.
// containerd gives its delete call five seconds in all.
const answerTimeout = 3 * time.Second

// removeIfStale removes the socket of a shim that has died, and reports whether
// one is alive there.
func removeIfStale(ctx context.Context, address string) (alive bool) {
	if alive = isServed(ctx, address); !alive {
		_ = shim.RemoveSocket(address) // usually there is none
	}
	return alive
}

// isServed makes a call, because connecting proves nothing: a killed process closes
// its descriptors one by one, and on a busy host its socket can outlast the rest.
func isServed(ctx context.Context, address string) bool {
	conn, err := shim.AnonDialer(address, answerTimeout)
	if err != nil {
		return false
	}
	client := ttrpc.NewClient(conn)
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	_, err = task.NewTTRPCTaskClient(client).Connect(ctx, &task.ConnectRequest{})
	return err == nil || ctx.Err() != nil
}
