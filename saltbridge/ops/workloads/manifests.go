package workloads

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/image/store"
	"saltbridge/saltbridge/kube/apply"
	"saltbridge/saltbridge/kube/manifest"
	"saltbridge/saltbridge/kube/resource"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
	"saltbridge/saltbridge/ops/pulling"
	"saltbridge/saltbridge/scalar"
)

// SetArgs says which set of manifests is meant, and what may be deleted of it.
type SetArgs struct {
	Name               string   `arg:"name,required" help:"The set's name, by which the cluster remembers what it has applied."`
	AllowDelete        []string `arg:"allow_delete" enum:"namespaces=namespace|definitions=crds=crd|volumes=claims=pvcs=pvc" help:"What may be deleted although data goes with it: namespaces, custom resource definitions, and volumes with their claims."`
	InventoryNamespace string   `arg:"inventory_namespace" default:"kube-system" help:"Where the list of the set's objects is kept. It must exist."`
	kubeapi.KubeArgs
}

type applyManifestsArgs struct {
	kubeapi.SourceArgs
	Image     string   `arg:"image,image" help:"The image that the paths in source are in. When unset: they are on this host."`
	Namespace string   `arg:"namespace" help:"The namespace of the objects that name none. When unset: the context's."`
	Prune     bool     `arg:"prune" help:"Delete what this set has applied before, and no longer holds."`
	Wait      bool     `arg:"wait" default:"true" help:"Wait until every object is ready."`
	SkipWait  []string `arg:"skip_wait" help:"Objects whose readiness does not count, each as kind or kind/name."`
	SetArgs
	pulling.ImageArgs
}

func (a *applyManifestsArgs) Validate() error {
	return errors.Join(checkNamespace("namespace", a.Namespace), a.SetArgs.Validate(), a.Check(a.Image != ""))
}

// Validate keeps the namespace fit for a request's path.
func (a *SetArgs) Validate() error {
	return checkNamespace("inventory_namespace", a.InventoryNamespace)
}

func checkNamespace(argument, name string) error {
	if name != "" && len(validation.IsDNS1123Label(name)) > 0 {
		return fmt.Errorf("argument %q: want the name of a namespace, got %.80q", argument, name)
	}
	return nil
}

func (a *SetArgs) locks() []string { return []string{"manifests:" + a.Name} }

func (f *Family) manifestOperations() []*op.Operation {
	codes := map[error]op.Code{
		manifest.ErrInvalid: op.BadArgument, manifest.ErrEmpty: op.BadArgument, scalar.ErrLimit: op.LimitExceeded,
		resource.ErrUnknownKind: op.NotFound, apply.ErrNoNamespace: op.NotFound, apply.ErrFailed: op.Unhealthy,
		durable.ErrDamaged: op.Corrupt, durable.ErrNewerFormat: op.Refused,
	}
	maps.Copy(codes, pulling.Codes)
	return []*op.Operation{
		op.Declare(op.Spec[applyManifestsArgs]{
			Info: op.Info{
				Function: "apply_manifests", State: "manifests_applied", Kind: op.State,
				Timeout: 10 * time.Minute, Codes: codes, Redelivers: true,
				Help: `Apply a named set of Kubernetes objects, and wait until they are ready.

The server checks every change before the first is made. Objects are applied
server-side, namespaces and definitions first, and those that kubectl applied
are taken over. A dry run shows the fields that would change, and never a
Secret's values. A converged call writes nothing, and drift is repaired.`,
				Example:      "dns source=/etc/kubernetes/addons/dns prune=true",
				StateExample: "dns:\n  saltbridge.manifests_applied:\n    - source: /etc/kubernetes/addons/dns\n    - prune: true\n",
			},
			Locks: (*applyManifestsArgs).locks,
			Plan:  f.planApplyManifests,
		}),
		op.Declare(op.Spec[SetArgs]{
			Info: op.Info{
				Function: "delete_manifests", State: "manifests_absent", Kind: op.State,
				Timeout: 10 * time.Minute, Codes: codes, Redelivers: true,
				Help: `Delete what a set of manifests has applied, and wait until it is gone.

The objects come from the set's inventory in the cluster, so no source is
needed. Namespaces, definitions and volumes are kept, with a warning, unless
allow_delete names them. An object that another set applies too stays.`,
				Example:      "dashboard allow_delete=namespaces",
				StateExample: "dashboard:\n  saltbridge.manifests_absent:\n    - allow_delete: [namespaces]\n",
			},
			Locks: (*SetArgs).locks,
			Plan:  f.planDeleteManifests,
		}),
	}
}

// manifestSet also returns the namespace of the kubeconfig's context.
func (f *Family) manifestSet(call *op.Call, args *SetArgs) (*apply.Set, string, error) {
	client, err := f.Cluster.Client(call, args.KubeArgs)
	if err != nil {
		return nil, "", err
	}
	return &apply.Set{
		Client: resource.NewClient(client), Name: args.Name,
		InventoryNamespace: args.InventoryNamespace, AllowDelete: args.AllowDelete,
		Progress: func(message string) { call.Progress(op.Progress{Message: message}) },
	}, client.Namespace, nil
}

func (f *Family) planApplyManifests(ctx context.Context, call *op.Call, args *applyManifestsArgs) (*op.Plan, error) {
	var from *store.Image
	if args.Image != "" {
		var err error
		if from, err = f.Images.Resolve(ctx, call, &args.ImageArgs, args.Image); err != nil {
			return nil, err
		}
	}
	manifests, err := args.Read(ctx, from)
	if err != nil {
		return nil, err
	}
	set, namespace, err := f.manifestSet(call, &args.SetArgs)
	if err != nil {
		return nil, err
	}
	work, err := set.Plan(ctx, apply.Request{
		Manifests: manifests, Namespace: cmp.Or(args.Namespace, namespace),
		Prune: args.Prune, Wait: args.Wait, SkipWait: args.SkipWait,
	})
	if errors.Is(err, apply.ErrFailed) && !call.Test {
		// Other Jobs may have completed, and will be gone before this one is mended.
		err = errors.Join(err, work.RememberRuns(ctx))
	}
	if err != nil {
		return nil, kubeapi.Error(err)
	}
	plan := manifestPlan(set, work)
	if from != nil {
		plan.Apply = rememberingTag(plan, from)
	}
	return plan, nil
}

func (f *Family) planDeleteManifests(ctx context.Context, call *op.Call, args *SetArgs) (*op.Plan, error) {
	set, _, err := f.manifestSet(call, args)
	if err != nil {
		return nil, err
	}
	work, err := set.PlanDeletion(ctx)
	if err != nil {
		return nil, kubeapi.Error(err)
	}
	return manifestPlan(set, work), nil
}

// rememberingTag follows a plan's success by recording which image the tag means.
func rememberingTag(plan *op.Plan, from *store.Image) func(context.Context) (op.Result, error) {
	converge := plan.Apply
	return func(ctx context.Context) (result op.Result, err error) {
		if result = plan.Result; converge != nil {
			if result, err = converge(ctx); err != nil {
				return result, err
			}
		}
		if err := from.Remember(context.WithoutCancel(ctx)); err != nil {
			result.Warnings = append(result.Warnings, err.Error())
		}
		return result, nil
	}
}
