package api

import (
	"context"
	"encoding/json"

	"github.com/containerd/ttrpc"
	"google.golang.org/protobuf/types/known/anypb"
)

// The ttrpc services that the agent offers.
const (
	TaskService    = "containerd.task.v3.Task"
	SandboxService = "agentvm.Sandbox"
)

// Method is a call of [SandboxService], with JSON for its request and reply.
type Method[Request, Reply any] string

// None is an empty request or reply.
type None struct{}

// Call calls the method.
func (m Method[Request, Reply]) Call(ctx context.Context, client *ttrpc.Client, request Request) (reply Reply, err error) {
	packed, err := Pack(request)
	if err != nil {
		return reply, err
	}
	var answer anypb.Any
	if err := client.Call(ctx, SandboxService, string(m), packed, &answer); err != nil {
		return reply, err
	}
	return Unpack[Reply](&answer)
}

// Serve adds the method to a service's table.
func (m Method[Request, Reply]) Serve(table map[string]ttrpc.Method, handle func(context.Context, Request) (Reply, error)) {
	table[string(m)] = Unary(func(ctx context.Context, packed *anypb.Any) (*anypb.Any, error) {
		request, err := Unpack[Request](packed)
		if err != nil {
			return nil, err
		}
		reply, err := handle(ctx, request)
		if err != nil {
			return nil, err
		}
		return Pack(reply)
	})
}

// Unary makes a ttrpc method of a function between protobuf messages.
func Unary[Request, Reply any](handle func(context.Context, *Request) (*Reply, error)) ttrpc.Method {
	return func(ctx context.Context, unmarshal func(any) error) (any, error) {
		request := new(Request)
		if err := unmarshal(request); err != nil {
			return nil, err
		}
		return handle(ctx, request)
	}
}

// Pack puts a value where the task API takes any message.
func Pack[T any](value T) (*anypb.Any, error) {
	data, err := json.Marshal(value)
	return &anypb.Any{Value: data}, err
}

// Unpack undoes [Pack].
func Unpack[T any](packed *anypb.Any) (value T, err error) {
	err = json.Unmarshal(packed.GetValue(), &value)
	return value, err
}
