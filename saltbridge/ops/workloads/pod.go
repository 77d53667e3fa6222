package workloads

import (
	"cmp"
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"saltbridge/saltbridge/kube/pod"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
	"saltbridge/saltbridge/ops/pulling"
	"saltbridge/saltbridge/ops/running"
)

// podRehearsalTime is how long a dry run waits for the API server's opinion.
const podRehearsalTime = 15 * time.Second

func (f *Family) podOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[podArgs]{
		Info: op.Info{
			Function: "run_pod", State: "pod_completed", Kind: op.Action, Timeout: time.Hour,
			Codes: pulling.Codes, JoinsByContent: true, Redelivers: true,
			Help: `Run a Kubernetes pod to completion, and delete it.

The data holds the exit code and the end of the log. The call outlasts a refusal
that may pass, such as a full quota or a busy registry, and fails at once on one
that cannot. The pod outlives a restart of the daemon, and is never started twice.
A dry run shows the final manifest, without the values of environment variables.`,
			Example: "migrate image=registry.example.com/app:2 args='[migrate, --all]' namespace=apps",
			StateExample: `migrate the database:
  saltbridge.pod_completed:
    - image: registry.example.com/app:2
    - args: [migrate, --all]
    - namespace: apps
    - once: true
    - pod_spec_override:
        spec:
          nodeSelector: {disk: ssd}`,
		},
		Locks: func(args *podArgs) []string {
			if args.IsOnce() {
				return []string{running.OnceLock("run_pod", args.Name)}
			}
			return nil
		},
		NoteTrigger: func(call *op.Call, args *podArgs) error {
			return running.NoteTrigger(args.Guard(f.Once, call, "run_pod", args.Name))
		},
		Plan:    f.planPod,
		Recover: f.recoverPod,
	})}
}

func (f *Family) planPod(ctx context.Context, call *op.Call, args *podArgs) (*op.Plan, error) {
	manifest, err := args.shape().Manifest()
	if err != nil {
		return nil, &op.Error{Code: op.BadArgument, Err: err}
	}
	input, warnings, err := args.ReadSecrets(call, args.Environment)
	if err != nil {
		return nil, err
	}
	client, err := f.Cluster.Client(call, args.KubeArgs)
	if err != nil {
		return nil, err
	}
	job := newPodJob(call, client, f.Once, podFacts{
		Kubeconfig: client.Kubeconfig, Context: client.Context, SuccessRetcodes: args.SuccessRetcodes, LogLimit: int64(args.LogLimit),
		Run: pod.Run{Namespace: cmp.Or(args.Namespace, manifest.Namespace, client.Namespace), Instance: f.InstanceID, ID: pod.NewID()},
	})
	if err := job.prepare(ctx, manifest, args, pod.Secrets{Logins: args.logins(), Input: input}); err != nil {
		return nil, &op.Error{Code: op.BadArgument, Err: err}
	}
	shown := pod.Redacted(manifest)
	plan := &op.Plan{
		Result: op.Result{
			Comment: fmt.Sprintf("A pod would run %s in namespace %s.", args.Image, manifest.Namespace),
			Changes: map[string]any{"manifest": shown}, Data: map[string]any{"manifest": shown}, Warnings: warnings,
		},
		Apply: job.complete,
	}
	if args.IsOnce() {
		once := podOnce{job: job, args: args, instance: f.InstanceID, registry: f.Images.Runtimes().Sources().Registry}
		skip, err := once.amend(ctx, plan)
		if skip != nil || err != nil {
			return skip, kubeapi.Error(err)
		}
	}
	if call.Test {
		return plan, job.masker.Error(rehearsePod(ctx, job, &plan.Result))
	}
	// An outage is waited out here, where a crash leaves no doubt that nothing ran.
	_, err = client.ServerVersion(ctx)
	return plan, kubeapi.Error(err)
}

// rehearsePod fails only for a pod that is wrong in itself: an earlier state of
// the same run may yet make its namespace or its service account.
func rehearsePod(ctx context.Context, job *podJob, result *op.Result) error {
	ctx, cancel := context.WithTimeout(ctx, podRehearsalTime)
	defer cancel()
	err := job.runner.Rehearse(ctx, job.manifest)
	if (apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)) && !pod.RefusalMayPass(err) {
		return &op.Error{Code: op.BadArgument, Err: err}
	}
	if err != nil {
		result.Warnings = append(result.Warnings, "The API server did not accept the pod in a rehearsal: "+job.masker.Text(err.Error()))
	}
	return nil
}
