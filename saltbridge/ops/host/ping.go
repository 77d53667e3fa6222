package host

import (
	"context"
	"os"
	"runtime"
	"time"

	"saltbridge/saltbridge/grains"
	"saltbridge/saltbridge/op"
)

func (f *Family) pingOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[struct{}]{
		Info: op.Info{
			Function: "ping", Kind: op.Query, Timeout: 10 * time.Second,
			Help: "Check that the daemon answers.\n\n" +
				"The data has its `version`, its `pid`, the state folder's `instance` id, and its number of `goroutines`. " +
				"It also has the `runtime` and the `node`'s name, as in the grains.",
		},
		Plan: func(context.Context, *op.Call, *struct{}) (*op.Plan, error) {
			host := grains.Read(f.Config.StateDir)
			return &op.Plan{Result: op.Result{
				Comment: "saltbridge " + f.Version + " is running.",
				Data: map[string]any{
					"version": f.Version, "pid": os.Getpid(), "instance": f.InstanceID, "goroutines": runtime.NumGoroutine(),
					"runtime": host.Runtime, "node": host.Node,
				},
			}}, nil
		},
	})}
}
