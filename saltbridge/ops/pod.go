package ops

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"saltbridge/saltbridge/image/registry"
	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/op"
)

// podRehearsalTime is how long a dry run waits for the API server's opinion.
const podRehearsalTime = 15 * time.Second

func podOps(h *Host) []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[podArgs]{
		Info: op.Info{
			Function: "run_pod", State: "pod_completed", Kind: op.Action, Timeout: time.Hour,
			Codes: imageCodes, JoinsByContent: true, Redelivers: true,
			Help: `Run a Kubernetes pod to completion, and delete it.

The data holds the exit code and the end of the log. The call fails early when
an image cannot be pulled or an init container fails, and at the deadline it
says why the pod has not finished. The pod outlives a restart of the daemon,
and is never started twice. A dry run shows the final manifest, without the
values of environment variables.`,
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
			if args.Once {
				return []string{"pod:" + args.Name}
			}
			return nil
		},
		NoteTrigger: func(call *op.Call, args *podArgs) error { return h.podGuard(call, args).noteTrigger() },
		Plan:        h.planPod,
		Recover:     h.recoverPod,
	})}
}

func (h *Host) podGuard(call *op.Call, args *podArgs) *onceGuard {
	return h.onceGuard(call, "run_pod", args.Name, args.Once)
}

func (h *Host) planPod(ctx context.Context, call *op.Call, args *podArgs) (*op.Plan, error) {
	manifest, err := args.shape().Manifest()
	if err != nil {
		return nil, &op.Error{Code: op.BadArgument, Err: err}
	}
	client, err := h.kubeClient(call, args.KubeArgs)
	if err != nil {
		return nil, err
	}
	manifest.Namespace = cmp.Or(args.Namespace, manifest.Namespace, client.Namespace)
	job := &podJob{call: call, client: client, once: h.containerOnce(), podFacts: podFacts{
		Format: podFactsFormat, Kubeconfig: client.Kubeconfig, Context: client.Context, SuccessRetcodes: args.SuccessRetcodes,
	}}
	guard := h.podGuard(call, args)
	if guard != nil {
		if job.OnceToken, err = h.podOnceToken(ctx, call, args, client.Config.Host, manifest); err != nil {
			return nil, err
		}
		earlier, err := guard.standing(job.OnceToken)
		if err != nil {
			return nil, err
		}
		if earlier != nil {
			return &op.Plan{Result: op.Result{
				Comment: fmt.Sprintf("The same pod succeeded at %s, as %s.", earlier.Finished.Format(time.RFC3339), earlier.Job),
				Data:    map[string]any{"skipped": true, "job": earlier.Job},
			}}, nil
		}
	}
	id, err := job.once.Token(call.JobID, manifest)
	if err != nil {
		return nil, err
	}
	job.Run = kube.PodRun{Namespace: manifest.Namespace, Instance: h.InstanceID, ID: id[:16], PullSecret: args.Auth != nil}
	job.Run.Stamp(manifest, args.Name, call.JobID)
	if deadline, ok := ctx.Deadline(); ok {
		kube.LimitLifetime(manifest, time.Until(deadline))
	}
	shown := kube.Redacted(manifest)
	plan := &op.Plan{
		Result: op.Result{
			Comment: fmt.Sprintf("A pod would run %s in namespace %s.", args.Image, manifest.Namespace),
			Changes: map[string]any{"manifest": shown}, Data: map[string]any{"manifest": shown},
		},
		Apply: func(ctx context.Context) (op.Result, error) {
			if err := guard.begin(job.OnceToken); err != nil {
				return op.Result{}, err
			}
			return job.start(ctx, manifest, args.logins())
		},
	}
	if call.Test {
		return plan, rehearsePod(ctx, client, manifest, &plan.Result)
	}
	// An outage is waited out here, where a crash leaves no doubt that nothing ran.
	_, err = client.ServerVersion(ctx)
	return plan, kubeError(err)
}

// rehearsePod fails only for a pod that is wrong in itself: an earlier state of
// the same run may yet make its namespace or its service account.
func rehearsePod(ctx context.Context, client *kube.Client, manifest *corev1.Pod, result *op.Result) error {
	ctx, cancel := context.WithTimeout(ctx, podRehearsalTime)
	defer cancel()
	err := client.RehearsePod(ctx, manifest)
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		return op.Errorf(op.BadArgument, "cannot create the pod: %w", err)
	}
	if err != nil {
		result.Warnings = append(result.Warnings, "The API server did not accept the pod in a rehearsal: "+err.Error())
	}
	return nil
}

// podOnceToken names a run by its cluster and its manifest. What a tag means
// is the node's to say, unless the pod pulls always: then it is the registry's.
func (h *Host) podOnceToken(ctx context.Context, call *op.Call, args *podArgs, cluster string, manifest *corev1.Pod) (string, error) {
	var digests []string
	if manifest.Spec.Containers[0].ImagePullPolicy == corev1.PullAlways {
		images := []string{args.Image}
		for _, tool := range args.Tools {
			images = append(images, tool.Image)
		}
		for _, name := range images {
			digest, err := h.podImageDigest(ctx, call, args, name)
			if err != nil {
				return "", fmt.Errorf("cannot tell whether this pod has run before: %w", err)
			}
			digests = append(digests, digest)
		}
	}
	return h.containerOnce().Token("pod", args.Name, cluster, manifest, args.SuccessRetcodes, digests)
}

func (h *Host) podImageDigest(ctx context.Context, call *op.Call, args *podArgs, name string) (string, error) {
	pull := PullArgs{AuthArgs: AuthArgs{Registries: pillarLogins{}}}
	for host, login := range args.logins() {
		pull.Registries[registry.HostOf(host)] = login
	}
	query, err := pull.imageQuery(call, name)
	if err != nil || query.Reference.Digest != "" {
		return query.Reference.Digest.String(), err
	}
	identity, err := h.runtimes().Sources().Registry.Resolve(ctx, query)
	return identity.Digest.String(), err
}
