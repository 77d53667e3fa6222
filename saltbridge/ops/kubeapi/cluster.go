package kubeapi

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/scalar"
)

// dryRunWait is how long a dry run waits for an API server that is down. On a
// new machine nothing will start it, since the earlier states are dry runs too.
const dryRunWait = 5 * time.Second

// KubeArgs is embedded in the arguments of whatever talks to Kubernetes.
type KubeArgs struct {
	Kubeconfig string `arg:"kubeconfig,path" help:"The kubeconfig file. When unset: the daemon's, then the usual places on a node."`
	Context    string `arg:"context" help:"The kubeconfig's context. When unset: its current one."`
}

// Cluster is how calls reach Kubernetes.
type Cluster struct {
	// Kubeconfig is for calls that name none.
	Kubeconfig string
}

// Client connects to the call's cluster, and reports outages as progress.
func (c Cluster) Client(call *op.Call, args KubeArgs) (*kube.Client, error) {
	client, err := kube.Connect(kube.Target{Kubeconfig: cmp.Or(args.Kubeconfig, c.Kubeconfig), Context: args.Context})
	if err != nil {
		return nil, Error(err)
	}
	client.OnOutage = func(err error) { call.Progressf("waiting for the API server: %v", err) }
	if call.Test {
		client.GiveUpIfDown(dryRunWait)
	}
	return client, nil
}

// Error gives an answer of the API server its code. It keeps nil.
func Error(err error) error {
	var code op.Code
	switch {
	case apierrors.IsNotFound(err), errors.Is(err, kube.ErrNoKubeconfig):
		code = op.NotFound
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), `User "system:node:`):
		return op.Errorf(op.Denied, "%w. This kubeconfig is a kubelet's, which is good only for its own node; "+
			"give another with the argument kubeconfig, or make the call on a control node", err)
	case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err):
		code = op.Denied
	case errors.Is(err, kube.ErrUnreachable):
		code = op.Unavailable
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		code = op.BadArgument
	default:
		return err
	}
	return &op.Error{Code: code, Err: err}
}

// Selector is checked text in kubectl's syntax.
type Selector string

func (*Selector) ArgType() string { return "label selector, or map of labels" }

func (s *Selector) DecodeArg(value any) error {
	var selector labels.Selector
	var err error
	if _, isMap := value.(map[string]any); isMap {
		var set map[string]string
		if err := op.DecodeValue(value, &set); err != nil {
			return err
		}
		selector, err = labels.ValidatedSelectorFromSet(set)
	} else {
		var terms []string
		if err := op.DecodeValue(value, &terms); err != nil {
			return err
		}
		selector, err = labels.Parse(scalar.Text(strings.Join(terms, ",")))
	}
	if err != nil {
		return fmt.Errorf("want a label selector such as app=web,tier!=db: %w", err)
	}
	*s = Selector(selector.String())
	return nil
}
