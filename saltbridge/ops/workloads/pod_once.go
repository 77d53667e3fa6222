package workloads

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/podjob"
	"saltbridge/saltbridge/kube/podonce"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/running"
	"saltbridge/saltbridge/run"
)

// podRequest is a call of run_pod with its pod prepared.
type podRequest struct {
	call     *op.Call
	args     *podArgs
	client   *kube.Client
	manifest *corev1.Pod
	input    run.Secrets
	job      *podjob.Job
}

// planOnce returns the plan of a run that is skipped. Otherwise it has plan keep the record.
func (f *Family) planOnce(ctx context.Context, request podRequest, plan *op.Plan) (skip *op.Plan, err error) {
	rule, err := f.onceRule(ctx, request)
	if err != nil {
		return nil, err
	}
	if request.call.Test {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, podDryRunTime)
		defer cancel()
	}
	decision, err := rule.Decide(ctx)
	mayPass := ctx.Err() != nil || errors.Is(err, kube.ErrUnreachable) || apierrors.IsForbidden(err)
	hasKey := request.args.OnceKey != ""
	switch {
	case err != nil && request.call.Test && mayPass:
		// An earlier state may yet start the cluster, or grant the rights.
		plan.Warnings = append(plan.Warnings, err.Error())
		return nil, nil
	case err != nil:
		return nil, err
	case decision.Skip == nil:
		plan.Apply = reporting(decision.Apply, hasKey)
		return nil, nil
	}
	skip = &op.Plan{}
	if decision.Apply != nil {
		skip.Apply = reporting(decision.Apply, hasKey)
	}
	skip.Result, err = podResult(*decision.Skip, nil, hasKey)
	return skip, err
}

// onceRule works out from the arguments what makes two runs the same.
func (f *Family) onceRule(ctx context.Context, request podRequest) (*podjob.Once, error) {
	args := request.args
	guard := args.Guard(f.Once, request.call, "run_pod", args.Name)
	guard.Run.Image = args.Image
	rule := &podjob.Once{Job: request.job, Guard: guard, PerNode: args.OnceScope == "node"}
	content := map[string]any{"once_key": guard.Run.Key}
	if args.OnceKey == "" {
		digests, err := request.imageDigests(ctx, f.Images.Runtimes().Sources().Registry)
		if err != nil {
			return nil, fmt.Errorf("cannot tell whether this pod has run before: %w", err)
		}
		content = running.WorkOf(args)
		delete(content, "namespace") // Each namespace has its own records.
		delete(content, "wait_for")
		content["image"], content["digests"], content["env_file"] = args.Image, digests, request.input.FromFiles
		guard.Run.Digest = f.Once.Digest(content)
		rule.Token = podToken(f.Once, args, request.client.Config.Host, request.job.Run.Namespace, digests)
	}
	text, err := json.Marshal(content)
	host, _ := os.Hostname() // It is only for people to read.
	rule.Caller = podonce.Caller{
		Instance: f.InstanceID, Host: host, Job: request.call.JobID, Image: args.Image, Key: guard.Run.Key,
		Content: string(text), Triggered: guard.Fired(),
	}
	return rule, err
}
