package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/defaults"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const criTimeout = 2 * time.Minute

// checkCRI waits for CRI to answer, and makes sure that it has the handler if it
// should. containerd starts even when its CRI plugin fails, and before 2.0 an
// imported file can replace that plugin's settings.
func checkCRI(ctx context.Context, wantHandler bool) error {
	ctx, cancel := context.WithTimeout(ctx, criTimeout)
	defer cancel()
	conn, err := grpc.NewClient("unix:"+defaults.DefaultAddress, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	for ; ; time.Sleep(200 * time.Millisecond) {
		status, err := cri.NewRuntimeServiceClient(conn).Status(ctx, &cri.StatusRequest{Verbose: true})
		switch {
		case err == nil && wantHandler && !strings.Contains(status.Info["config"], `"io.containerd.agentvm.v2"`):
			return errors.New("containerd has not taken up the handler; check CONTAINERD_CONFIG, and the files that it imports")
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("containerd's CRI does not answer: %w", err)
		}
	}
}
