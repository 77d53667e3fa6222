package pulling

import (
	"context"
	"fmt"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/runtimes"
	"saltbridge/saltbridge/kubelet"
	"saltbridge/saltbridge/op"
)

// ChooseRuntime returns the runtime that the arguments mean, once it has answered.
func (i *Images) ChooseRuntime(ctx context.Context, args *PlaceArgs) (runtimes.Runtime, error) {
	named, err := args.namedRuntime()
	if err != nil {
		return nil, err
	}
	return i.Runtimes().Choose(ctx, named)
}

// RuntimeForKubelet is chooseRuntime, but follows this host's kubelet unless the
// call or the configuration asks for something else.
func (i *Images) RuntimeForKubelet(ctx context.Context, args *PlaceArgs) (runtimes.Runtime, error) {
	named, err := args.namedRuntime()
	if err != nil {
		return nil, err
	}
	if named == image.ViaAuto {
		named = image.Via(i.Config.Runtime)
	}
	if !i.Runtimes().FollowsKubelet(named) {
		return i.Runtimes().Choose(ctx, named)
	}
	socket, err := kubelet.FindRuntimeSocket()
	if err != nil {
		return nil, fmt.Errorf("cannot tell which runtime the kubelet uses: %w; correct that file", err)
	}
	return i.Runtimes().ChooseForKubelet(ctx, named, socket)
}

// Place plans to get the image into its runtime, as a container with these arguments would.
func (i *Images) Place(ctx context.Context, call *op.Call, args *PlaceArgs, reference string) (*runtimes.Placement, error) {
	request, err := i.Request(call, &args.PullArgs, args.Via, reference)
	if err != nil {
		return nil, err
	}
	runtime, err := i.ChooseRuntime(ctx, args)
	if err != nil {
		return nil, err
	}
	return i.Runtimes().Plan(ctx, runtime, request)
}
