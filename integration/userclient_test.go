//go:build integration

package integration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/containerd/containerd/v2/pkg/rootfs"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/sirupsen/logrus"

	daemons "github.com/agentvm/agentvm/launcher/daemon"
	"github.com/agentvm/agentvm/runtime/jail"
)

// userClient is the name under which this binary is a client of the package daemon.
const userClient = "user-client"

const deviceReader jail.Role[struct{}] = "device-reader"

func init() {
	deviceReader.Dispatch(nil)
	if filepath.Base(os.Args[0]) != userClient {
		return
	}
	if err := serveUser(namespaces.WithNamespace(context.Background(), "agentvm"), os.Args[1], os.Args[len(os.Args)-1]); err != nil {
		logrus.Fatal(err)
	}
	os.Exit(0)
}

func serveUser(ctx context.Context, verb, argument string) error {
	switch verb {
	case "stop":
		return daemons.Stop(ctx)
	case "read-device":
		return readDeviceInJail(ctx, argument)
	case "find":
		d, err := daemons.Find(ctx)
		fmt.Println(d.Address, d.Private)
		return err
	}
	d, err := daemons.Ensure(ctx, func(step string) { fmt.Println(step) })
	if err != nil || verb == "ensure" {
		return err
	}
	var job userJob
	if err := json.Unmarshal([]byte(argument), &job); err != nil {
		return err
	}
	client, err := containerd.New(d.Address)
	if err != nil {
		return err
	}
	defer client.Close()
	return job.run(ctx, client)
}

// readDeviceInJail opens a device as QEMU opens KVM's, and prints who could.
func readDeviceInJail(ctx context.Context, device string) error {
	c := jail.Confinement{User: jail.OwnUser(), Devices: []string{device}, Exec: []string{
		"/bin/sh", "-ec", `: <>"$0"; [ $(id -u) = 0 ] && who=owner || who=own; echo opened as $who with $(id -G | wc -w) groups`, device,
	}}
	for _, path := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		c.Binds = append(c.Binds, jail.Bind{Source: path, Target: path})
	}
	p, err := deviceReader.Start(ctx, c, jail.Network{})
	if err == nil {
		fmt.Println(p.Err())
	}
	return err
}

// userJob is a container that runs a script as root, in the host's network.
type userJob struct {
	Runtime, Image, Script string
	Env                    []string
	Mounts                 []specs.Mount
	Annotations            map[string]string
	// Diff prints whether the daemon can make a layer of what was written.
	Diff bool
	// Detach leaves it running.
	Detach bool
}

func (j userJob) run(ctx context.Context, client *containerd.Client) (err error) {
	const id = "job"
	image, err := client.GetImage(ctx, j.Image)
	if err != nil {
		return err
	}
	options := []oci.SpecOpts{
		oci.WithProcessArgs("sh", "-ec", j.Script), oci.WithDefaultPathEnv, oci.WithEnv(j.Env), oci.WithMounts(j.Mounts),
		oci.WithAnnotations(j.Annotations), oci.WithHostNamespace(specs.NetworkNamespace), oci.WithHostResolvconf,
	}
	if j.Runtime == runc {
		// It can have neither a cgroup nor a sysfs for the host's network.
		options = append(options, oci.WithCgroup(""), oci.WithoutMounts("/sys"))
	}
	container, err := client.NewContainer(ctx, id, containerd.WithRuntime(j.Runtime, nil),
		containerd.WithSnapshotter("overlayfs"), containerd.WithNewSnapshot(id, image), containerd.WithNewSpec(options...))
	if err != nil {
		return err
	}
	if j.Detach {
		task, err := container.NewTask(ctx, cio.NullIO)
		if err != nil {
			return err
		}
		return task.Start(ctx)
	}
	defer func() { err = errors.Join(err, container.Delete(ctx, containerd.WithSnapshotCleanup)) }()
	if err := runToEnd(ctx, container); err != nil || !j.Diff {
		return err
	}
	layer, err := rootfs.CreateDiff(ctx, id, client.SnapshotService("overlayfs"), client.DiffService())
	fmt.Println("layer:", layer.Size > 0)
	return err
}

func runToEnd(ctx context.Context, container containerd.Container) error {
	dir, err := daemons.RuntimeDir()
	if err != nil {
		return err
	}
	task, err := container.NewTask(ctx, cio.NewCreator(cio.WithStreams(nil, os.Stdout, os.Stderr), cio.WithFIFODir(dir)))
	if err != nil {
		return err
	}
	exit, err := task.Wait(ctx)
	if err == nil {
		err = task.Start(ctx)
	}
	if err == nil {
		if status := <-exit; status.ExitCode() != 0 {
			err = fmt.Errorf("the job ended with %d", status.ExitCode())
		}
	}
	_, deleteErr := task.Delete(ctx, containerd.WithProcessKill)
	return errors.Join(err, deleteErr)
}
