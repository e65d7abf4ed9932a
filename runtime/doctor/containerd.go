package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	version "github.com/containerd/containerd/api/services/version/v1"
	"github.com/containerd/containerd/v2/defaults"
	"golang.org/x/mod/semver"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"
)

// minContainerd is the oldest release that can start the shim.
const minContainerd = "v1.7"

// DefaultAddress returns the socket that ctr and nerdctl would use.
func DefaultAddress() string {
	return cmp.Or(strings.TrimPrefix(os.Getenv("CONTAINERD_ADDRESS"), "unix://"), defaults.DefaultAddress)
}

func checkContainerd(ctx context.Context, address string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	conn, err := grpc.NewClient("unix:"+address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	reply, err := version.NewVersionClient(conn).Version(ctx, &emptypb.Empty{})
	if err != nil {
		return "", fmt.Errorf("no answer at %s; start containerd %s or newer, run as root, or give --address", address, minContainerd)
	}
	// Debian writes 1.7.24~ds1.
	release, _, _ := strings.Cut(strings.TrimPrefix(reply.Version, "v"), "~")
	if semver.Compare(semver.MajorMinor("v"+release), minContainerd) < 0 {
		return "", fmt.Errorf("containerd %s is too old; install %s or newer", reply.Version, minContainerd)
	}
	return reply.Version + " at " + address, nil
}
