package workloads

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"saltbridge/saltbridge/kube/pod"
	"saltbridge/saltbridge/kube/podjob"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
	"saltbridge/saltbridge/ops/pulling"
	"saltbridge/saltbridge/ops/running"
)

// podDryRunTime is how long a dry run waits for the API server's opinion.
const podDryRunTime = 15 * time.Second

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
	if err := f.pinSignedImages(ctx, call, args, &manifest.Spec); err != nil {
		return nil, err
	}
	input, warnings, err := args.ReadSecrets(call, args.Environment)
	if err != nil {
		return nil, err
	}
	client, err := f.Cluster.Client(call, args.KubeArgs)
	if err != nil {
		return nil, err
	}
	job := podjob.New(podEngine(call), client, f.Once, podjob.Facts{
		Kubeconfig: client.Kubeconfig, Context: client.Context, SuccessRetcodes: args.SuccessRetcodes, LogLimit: int64(args.LogLimit),
		Run: pod.Run{Namespace: cmp.Or(args.Namespace, manifest.Namespace, client.Namespace), Instance: f.InstanceID, ID: pod.NewID()},
	})
	if err := job.Prepare(ctx, manifest, args.Name, args.WaitFor, pod.Secrets{Logins: args.logins(), Input: input}); err != nil {
		return nil, &op.Error{Code: op.BadArgument, Err: err}
	}
	shown := pod.Redacted(manifest)
	plan := &op.Plan{
		Result: op.Result{
			Comment: fmt.Sprintf("A pod would run %s in namespace %s.", args.Image, manifest.Namespace),
			Changes: op.ChangesOf(plannedPod{Manifest: shown}), Data: map[string]any{"manifest": shown}, Warnings: warnings,
		},
		Apply: reporting(job.Complete, false),
	}
	if args.IsOnce() {
		request := podRequest{call: call, args: args, client: client, manifest: manifest, input: input, job: job}
		skip, err := f.planOnce(ctx, request, plan)
		if skip != nil || err != nil {
			return skip, kubeapi.Error(err)
		}
	}
	if call.Test {
		ctx, cancel := context.WithTimeout(ctx, podDryRunTime)
		defer cancel()
		warnings, err := job.DryRun(ctx)
		plan.Warnings = append(plan.Warnings, warnings...)
		return plan, kubeapi.Error(err)
	}
	// An outage is waited out here, where a crash leaves no doubt that nothing ran.
	_, err = client.ServerVersion(ctx)
	return plan, kubeapi.Error(err)
}

func (f *Family) recoverPod(ctx context.Context, call *op.Call, recorded op.Facts) (op.Result, error) {
	var facts podjob.Facts
	if err := recorded.Decode(&facts); err != nil {
		return op.Result{}, err
	}
	if err := facts.CheckFormat(); err != nil {
		return op.Result{}, err
	}
	client, err := f.Cluster.Client(call, kubeapi.KubeArgs{Kubeconfig: facts.Kubeconfig, Context: facts.Context})
	if err != nil {
		return op.Result{}, op.Errorf(op.Interrupted, "cannot adopt pod %s: %w; %w", facts.Run, err, op.ErrNotStopped)
	}
	return reporting(podjob.New(podEngine(call), client, f.Once, facts).Adopt, false)(ctx)
}

func podEngine(call *op.Call) podjob.Engine {
	return podjob.Engine{
		JobID: call.JobID, Record: call.Record, KeepDir: call.KeepDir, KeepDeadline: call.KeepDeadline,
		Progress:     func(message string) { call.Progressf("%s", message) },
		ShuttingDown: op.ShuttingDown, CodeOf: podCode,
	}
}
