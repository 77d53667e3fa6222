package nodes

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kballard/go-shellquote"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/node"
	"saltbridge/saltbridge/ops/kubeapi"
)

// lastLookTime is how long a failed drain may take to learn whether its node is cordoned.
const lastLookTime = 2 * time.Second

// explainCordon adds to a drain's failure whether the node is still cordoned.
// It looks again, since the cordon may have been lifted, or set by a request
// whose answer was lost.
func (j *drainJob) explainCordon(ctx context.Context, failure error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastLookTime)
	defer cancel()
	current, err := node.Read(ctx, j.client, j.Node)
	switch {
	case errors.Is(err, node.ErrUnknown):
		return failure
	case err != nil:
		return j.mayStillBeCordoned(failure, j.cluster)
	}
	j.report.node = current
	j.noteOwnCordon()
	if !current.Cordoned && len(j.report.changes.Marks) > 0 {
		// A node that is in service must not stay out of its load balancers.
		if err := j.report.edit(ctx, j.client, node.Unmark(j.Owner, false)); err != nil {
			return fmt.Errorf("%w. Node %s keeps this drain's labels and annotations; to undo that, run `%s`",
				failure, j.Node, uncordonCommand(j.Node, j.Owner, j.cluster))
		}
		j.report.changes.Marks = nil
	}
	return stillCordoned(failure, current, j.Owner, j.cluster)
}

// stillCordoned adds to err how to undo the node's cordon, if it has one.
func stillCordoned(err error, current node.Node, owner string, cluster kubeapi.KubeArgs) error {
	if !current.Cordoned {
		return err
	}
	whose := ""
	if current.CordonOwner != owner {
		whose = " " + cordonOwnership(current)
	}
	return fmt.Errorf("%w. Node %s is still cordoned%s; to undo that, run `%s`",
		err, current.Name, whose, uncordonCommand(current.Name, current.CordonOwner, cluster))
}

func (f drainFacts) mayStillBeCordoned(err error, cluster kubeapi.KubeArgs) error {
	return fmt.Errorf("%w. Node %s cannot be read, and is probably still cordoned; to undo that, run `%s`",
		err, f.Node, uncordonCommand(f.Node, f.Owner, cluster))
}

// cordonUnknown adds to the failure of a drain that never saw its node. Without
// a client it quotes no kubeconfig, since that argument may be a pasted secret.
func cordonUnknown(err error, client *kube.Client, args *drainArgs) error {
	err = fmt.Errorf("%w. This call has not cordoned node %s, but the cordon of an earlier drain would still be there", err, args.Node)
	if client == nil {
		return err
	}
	return fmt.Errorf("%w; to undo that, run `%s`", err, uncordonCommand(args.Node, args.Owner, args.KubeArgs))
}

// uncordonCommand lifts the cordon of an owner, or with none an administrator's.
func uncordonCommand(name, owner string, cluster kubeapi.KubeArgs) string {
	words := []string{"saltbridge", "uncordon", name, "owner=" + owner}
	if owner == "" {
		words[3] = "force=true"
	}
	if cluster.Kubeconfig != "" {
		words = append(words, "kubeconfig="+cluster.Kubeconfig)
	}
	if cluster.Context != "" {
		words = append(words, "context="+cluster.Context)
	}
	return shellquote.Join(words...)
}
