package workloads

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/podonce"
	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
	"saltbridge/saltbridge/ops/running"
)

// podOnce decides for one call whether its pod is to run.
type podOnce struct {
	job      *podJob
	args     *podArgs
	instance string
	registry image.Source

	guard  *once.Guard
	caller podonce.Caller
	// token is the run's in a record of format 1.
	token string
}

// amend returns the plan of a run that is skipped. Otherwise it has plan keep the record.
func (o *podOnce) amend(ctx context.Context, plan *op.Plan) (skip *op.Plan, err error) {
	if err := o.identify(ctx); err != nil {
		return nil, err
	}
	o.job.Once = &o.guard.Run
	if o.job.call.Test {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, podRehearsalTime)
		defer cancel()
	}
	if o.args.OnceScope == "node" {
		skip, err = o.skipOnNode(ctx)
		plan.Apply = o.runOnNode
	} else {
		skip, err = o.skipInCluster(ctx)
		plan.Apply = o.runInCluster
	}
	// An earlier state may yet start the cluster, or grant the rights.
	if o.job.call.Test && err != nil && (ctx.Err() != nil || errors.Is(err, kube.ErrUnreachable) || apierrors.IsForbidden(err)) {
		plan.Warnings = append(plan.Warnings, err.Error())
		return nil, nil
	}
	return skip, err
}

// identify works out what makes two runs the same.
func (o *podOnce) identify(ctx context.Context) error {
	args, job := o.args, o.job
	o.guard = args.Guard(job.store, job.call, "run_pod", args.Name)
	o.guard.Run.Image = args.Image
	content := map[string]any{"once_key": o.guard.Run.Key}
	if args.OnceKey == "" {
		digests, err := o.imageDigests(ctx)
		if err != nil {
			return fmt.Errorf("cannot tell whether this pod has run before: %w", err)
		}
		content = running.WorkOf(args)
		delete(content, "namespace") // Each namespace has its own records.
		delete(content, "wait_for")
		content["image"], content["digests"], content["env_file"] = args.Image, digests, job.runner.Secrets.Input.FromFiles
		o.guard.Run.Digest = job.store.Digest(content)
		o.token = podToken(job.store, args, job.runner.Client.Config.Host, job.Run.Namespace, digests)
	}
	text, err := json.Marshal(content)
	host, _ := os.Hostname() // It is only for people to read.
	o.caller = podonce.Caller{
		Instance: o.instance, Host: host, Job: job.call.JobID, Image: args.Image, Key: o.guard.Run.Key,
		Content: string(text), Triggered: o.guard.Fired(),
	}
	return err
}

func (o *podOnce) standingOnNode(cluster podonce.Identity) (*once.Record, error) {
	o.guard.Run.Scope = cluster.UID + "/" + o.job.Run.Namespace
	return o.guard.Standing(once.Format1{Token: o.token, NotBefore: cluster.Created})
}

func (o *podOnce) skipOnNode(ctx context.Context) (*op.Plan, error) {
	cluster, err := podonce.Identify(ctx, o.job.runner.Client)
	if err != nil {
		return nil, err
	}
	last, err := o.standingOnNode(cluster)
	if last == nil {
		return nil, err
	}
	return &op.Plan{Result: o.skipped(last)}, nil
}

func (o *podOnce) runOnNode(ctx context.Context) (op.Result, error) {
	if err := o.guard.Begin(); err != nil {
		return op.Result{}, err
	}
	return o.job.complete(ctx)
}

func (o *podOnce) skipInCluster(ctx context.Context) (*op.Plan, error) {
	store := o.job.clusterStore()
	record, err := store.Read(ctx)
	if err != nil {
		return nil, err
	}
	var own *once.Record
	if !record.Authoritative {
		// What this host has run on its own counts until the cluster knows better.
		cluster, err := podonce.Identify(ctx, store.Client)
		if apierrors.IsForbidden(err) {
			cluster, err = podonce.Identity{UID: store.Client.Config.Host}, nil
		}
		if err != nil {
			return nil, err
		}
		if own, err = o.standingOnNode(cluster); err != nil {
			return nil, err
		}
	}
	if own != nil {
		plan := &op.Plan{Result: o.skipped(own)}
		if record.Success == nil {
			plan.Apply = func(ctx context.Context) (op.Result, error) {
				if err := store.Import(ctx, o.caller, own.Job, own.Finished); err != nil {
					plan.Warnings = append(plan.Warnings, "The other hosts cannot learn of this success: "+err.Error())
				}
				return plan.Result, nil
			}
		}
		return plan, nil
	}
	success, err := store.Standing(ctx, record, o.caller)
	if success == nil {
		return nil, err
	}
	plan := &op.Plan{Result: o.shared(success)}
	if o.caller.Triggered {
		// The record must note that the run has answered this host's watch.
		plan.Apply = o.runInCluster
	}
	return plan, nil
}

// runInCluster takes the job's turn among the hosts.
func (o *podOnce) runInCluster(ctx context.Context) (op.Result, error) {
	o.job.InCluster, o.job.AnswersWatch = true, o.caller.Triggered
	for {
		if err := o.job.call.Record(o.job.podFacts); err != nil {
			return op.Result{}, err
		}
		turn, err := o.job.clusterStore().Acquire(ctx, o.caller, o.job.Run, o.job.SuccessRetcodes)
		var result op.Result
		switch {
		case err != nil:
			return op.Result{}, kubeapi.Error(err)
		case turn.Shared != nil:
			return o.share(turn.Shared)
		case turn.Abandoned != nil:
			result, err = o.takeOver(ctx, turn)
		default:
			result, err = o.job.complete(ctx)
		}
		if !errors.Is(err, op.ErrUndone) {
			return result, err
		}
	}
}

func (o *podOnce) takeOver(ctx context.Context, turn podonce.Turn) (op.Result, error) {
	own, claim := o.job, turn.Abandoned
	facts := own.podFacts
	facts.Run, facts.SuccessRetcodes = claim.Run, claim.SuccessRetcodes
	facts.InTheWay, facts.AnswersWatch = !turn.Answers, facts.AnswersWatch && turn.Answers
	own.call.Progressf("taking over pod %s, since %s has fallen silent", claim.Run, claim.Host)
	if err := own.call.Record(facts); err != nil {
		return op.Result{}, err
	}
	return newPodJob(own.call, own.runner.Client, own.store, facts).adopt(ctx)
}

// share reports the outcome of a run that another call has made.
func (o *podOnce) share(outcome *podonce.Outcome) (op.Result, error) {
	if err := o.guard.ClearTrigger(); err != nil {
		return op.Result{}, err
	}
	if outcome.Succeeded {
		return o.shared(outcome), nil
	}
	code, how := op.Failed, "failed"
	if outcome.ExitCode != nil {
		code, how = op.ExitStatus, fmt.Sprintf("failed, and its first container exited with code %d", *outcome.ExitCode)
	}
	data := map[string]any{"job": outcome.Job, "host": outcome.Host, "exit_code": outcome.ExitCode}
	return op.Result{Data: data}, op.Errorf(code, "pod %s/%s %s; %s ran it as %s, whose result has the cause and the log",
		o.job.Run.Namespace, outcome.Pod, how, outcome.Host, outcome.Job)
}

func (o *podOnce) skipped(last *once.Record) op.Result {
	return op.Result{Comment: running.DescribeStanding(last, o.args.OnceKey != ""), Data: map[string]any{"skipped": true, "job": last.Job}}
}

func (o *podOnce) shared(success *podonce.Outcome) op.Result {
	return op.Result{
		Comment: fmt.Sprintf("Already succeeded in this cluster, as %s on %s at %s.", success.Job, success.Host, success.Finished.Format(time.RFC3339)),
		Data:    map[string]any{"skipped": true, "job": success.Job, "host": success.Host},
	}
}
