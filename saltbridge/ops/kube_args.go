package ops

import (
	"cmp"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/op"
)

// KubeArgs is embedded in the arguments of whatever talks to Kubernetes.
type KubeArgs struct {
	Kubeconfig string `arg:"kubeconfig,path" help:"The kubeconfig file. When unset: the daemon's, then the usual places on a node."`
	Context    string `arg:"context" help:"The kubeconfig's context. When unset: its current one."`
}

// kubeClient connects to the call's cluster, and reports outages as progress.
func (h *Host) kubeClient(call *op.Call, args KubeArgs) (*kube.Client, error) {
	client, err := kube.Connect(kube.Target{Kubeconfig: cmp.Or(args.Kubeconfig, h.Config.Kubeconfig), Context: args.Context})
	if err != nil {
		return nil, kubeError(err)
	}
	client.OnOutage = func(err error) { call.Progressf("waiting for the API server: %v", err) }
	return client, nil
}

// kubeError gives an answer of the API server its code. It keeps nil.
func kubeError(err error) error {
	var code op.Code
	switch {
	case apierrors.IsNotFound(err), errors.Is(err, kube.ErrNoKubeconfig):
		code = op.NotFound
	case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err):
		code = op.Denied
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		code = op.BadArgument
	default:
		return err
	}
	return &op.Error{Code: code, Err: err}
}
