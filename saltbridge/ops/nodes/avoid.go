package nodes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"saltbridge/saltbridge/kube/node"
	"saltbridge/saltbridge/kube/resource"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
)

type avoidArgs struct {
	Nodes []string `arg:"nodes" help:"The nodes to avoid. When unset or empty: none, which removes the owner's taints."`
	Owner string   `arg:"owner" default:"saltbridge" help:"In whose name the taints are set and removed."`
	kubeapi.KubeArgs
}

func (a *avoidArgs) Validate() error {
	lower(a.Nodes)
	if len(validation.IsValidLabelValue(a.Owner)) > 0 {
		return errors.New("the owner becomes a taint's value, so it may have only letters, digits, '-', '_' and '.', and at most 63")
	}
	return nil
}

type avoidChanges struct {
	Tainted   []string `json:"tainted"`
	Untainted []string `json:"untainted"`
}

func (c *avoidChanges) add(name string, avoided bool) {
	if avoided {
		c.Tainted = append(c.Tainted, name)
	} else {
		c.Untainted = append(c.Untainted, name)
	}
}

func (c *avoidChanges) result(format string) op.Result {
	slices.Sort(c.Tainted)
	slices.Sort(c.Untainted)
	return op.Result{Changes: op.ChangesOf(c), Comment: fmt.Sprintf(format, len(c.Tainted), len(c.Untainted))}
}

func (f *Family) avoidOperation() *op.Operation {
	return op.Declare(op.Spec[avoidArgs]{
		Info: op.Info{
			Function: "avoid_nodes", Kind: op.Action, Timeout: 5 * time.Minute,
			Help: "Have the scheduler prefer other nodes to these.\n\n" +
				"Name the nodes that are yet to be drained, so that an evicted pod moves only once. Exactly these get the taint " +
				"`saltbridge/pending=OWNER:PreferNoSchedule`, which evicts nothing and keeps no pod from running. " +
				"`uncordon` by the same owner removes it from its node. A node that the cluster lacks gives a warning.",
			Example: "nodes=[worker-2,worker-3] owner=kernel",
		},
		Locks:   func(args *avoidArgs) []string { return []string{"avoid:" + args.Owner} },
		Plan:    f.planAvoid,
		Recover: op.StartAfresh,
	})
}

func (f *Family) planAvoid(ctx context.Context, call *op.Call, args *avoidArgs) (*op.Plan, error) {
	client, all, err := f.listNodes(ctx, call, args.KubeArgs)
	if err != nil {
		return nil, err
	}
	present, missing := choose(all, append([]string{}, args.Nodes...))
	avoided := map[string]bool{}
	for _, name := range present {
		avoided[name] = true
	}
	var planned avoidChanges
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if difference, err := all[name].Preview(node.Avoid(args.Owner, avoided[name])); err != nil {
			return nil, err
		} else if !difference.Empty() {
			planned.add(name, avoided[name])
		}
	}
	plan := &op.Plan{Result: planned.result("Nodes to taint: %d; to untaint: %d.")}
	if len(missing) > 0 {
		plan.Warnings = []string{"The cluster has no node " + strings.Join(missing, ", ") + "."}
	}
	if len(plan.Changes) == 0 {
		return plan, nil
	}
	plan.AtRisk = plan.Changes
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		var made avoidChanges
		var mu sync.Mutex
		err := resource.Each(ctx, slices.Concat(planned.Untainted, planned.Tainted), func(name string) error {
			_, _, err := node.Change(ctx, client, all[name], node.Avoid(args.Owner, avoided[name]))
			if errors.Is(err, node.ErrUnknown) {
				return nil
			} else if err == nil {
				mu.Lock()
				defer mu.Unlock()
				made.add(name, avoided[name])
			}
			return err
		})
		result := made.result("Nodes tainted: %d; untainted: %d.")
		result.Warnings = plan.Warnings
		return result, kubeapi.Error(err)
	}
	return plan, nil
}
