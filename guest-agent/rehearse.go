package main

import (
	"errors"

	task "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// rehearse encodes each message of a start. The encoders study a type when they first meet
// it, which a template can do for all its copies.
func rehearse() error {
	_, err := api.Pack(struct {
		Sandbox   api.Sandbox
		Container api.Container
		Exec      api.Exec
		Listeners api.Listeners
		Query     api.OOMQuery
	}{})
	for _, message := range []proto.Message{
		&ttrpc.Request{}, &ttrpc.Response{}, &ttrpc.KeyValue{}, status.New(codes.Unknown, "").Proto(), &anypb.Any{}, &emptypb.Empty{},
		&task.CreateTaskRequest{}, &task.CreateTaskResponse{}, &task.StartRequest{}, &task.StartResponse{},
		&task.WaitRequest{}, &task.WaitResponse{}, &task.ExecProcessRequest{},
	} {
		_, marshalErr := proto.Marshal(message)
		err = errors.Join(err, marshalErr)
	}
	return err
}
