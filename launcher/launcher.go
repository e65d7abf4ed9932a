// Package launcher is the command line's client of containerd. It finds running
// sandboxes and changes them, through containerd's own API alone.
package launcher

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/containerd/containerd/api/services/containers/v1"
	namespacesapi "github.com/containerd/containerd/api/services/namespaces/v1"
	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/compile"
)

// maxReply is room for the specs of a full node.
const maxReply = 256 << 20

// Client is connected to one containerd.
type Client struct{ conn *grpc.ClientConn }

// Connect fails at once if the socket at address cannot be used.
func Connect(ctx context.Context, address string) (*Client, error) {
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", address)
	}
	probe, err := dial(ctx, "")
	if err != nil {
		return nil, fmt.Errorf("reach containerd, which may take sudo or --address: %w", err)
	}
	probe.Close()
	conn, err := grpc.NewClient("passthrough:containerd", grpc.WithContextDialer(dial),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReply)))
	return &Client{conn}, err
}

// Close ends the connection.
func (c *Client) Close() error { return c.conn.Close() }

// Sandbox is one that is running.
type Sandbox struct {
	// Namespace is containerd's, and ID that of the first container.
	Namespace string `json:"namespace"`
	ID        string `json:"id"`
	// Name is the container's, or NAMESPACE/POD.
	Name string `json:"name"`
	// Mounts are the host's paths.
	Mounts []string `json:"-"`

	// task is one of its running ones.
	task string
	// fromRun is set if `agentvm run` started it.
	fromRun  bool
	hostDirs []hostDir
	// containers are the running ones, but for a pod's pause container.
	containers []member
}

// Sandboxes returns those of a namespace, or of all if it is empty.
func (c *Client) Sandboxes(ctx context.Context, namespace string) (found []Sandbox, err error) {
	all, err := namespacesapi.NewNamespacesClient(c.conn).List(ctx, &namespacesapi.ListNamespacesRequest{})
	if err != nil {
		return nil, plain(err)
	}
	for _, ns := range all.Namespaces {
		if namespace == "" || ns.Name == namespace {
			if found, err = c.appendSandboxes(namespaces.WithNamespace(ctx, ns.Name), found, ns.Name); err != nil {
				return nil, plain(err)
			}
		}
	}
	return found, nil
}

func (c *Client) appendSandboxes(ctx context.Context, found []Sandbox, namespace string) ([]Sandbox, error) {
	ours, err := containers.NewContainersClient(c.conn).List(ctx, &containers.ListContainersRequest{Filters: []string{fmt.Sprintf("runtime.name==%q", compile.Runtime)}})
	if err != nil || len(ours.Containers) == 0 {
		return found, err
	}
	for _, container := range ours.Containers {
		var spec specs.Spec
		state, err := tasks.NewTasksClient(c.conn).Get(ctx, &tasks.GetRequest{ContainerID: container.ID})
		if now := state.GetProcess().GetStatus(); err != nil || now != task.Status_RUNNING && now != task.Status_PAUSED ||
			json.Unmarshal(container.Spec.GetValue(), &spec) != nil {
			continue // it has no task, or is losing it
		}
		cri := func(key string) string { return spec.Annotations["io.kubernetes.cri.sandbox-"+key] }
		s := Sandbox{Namespace: namespace, ID: cmp.Or(cri("id"), container.ID), Name: cmp.Or(container.Labels["nerdctl/name"], container.ID), task: container.ID}
		s.fromRun = container.Labels[box.Label] != ""
		if cri("name") != "" {
			s.Name = cri("namespace") + "/" + cri("name")
		}
		i := slices.IndexFunc(found, func(other Sandbox) bool { return other.Namespace == namespace && other.ID == s.ID })
		if i < 0 {
			i, found = len(found), append(found, s)
		}
		found[i].addMember(container.ID, &spec)
		found[i].addHostDirs(&spec)
		for _, m := range spec.Mounts {
			found[i].Mounts = append(found[i].Mounts, m.Source)
		}
	}
	return found, nil
}

// Change adds egress rules to a sandbox, and returns when they are in force.
func (c *Client) Change(ctx context.Context, s Sandbox, change policy.Change) error {
	_, err := tasks.NewTasksClient(c.conn).Update(namespaces.WithNamespace(ctx, s.Namespace),
		&tasks.UpdateTaskRequest{ContainerID: s.task, Annotations: change.Annotations()})
	return plain(err)
}

// plain drops what gRPC puts before a message.
func plain(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(status.Convert(err).Message())
}
