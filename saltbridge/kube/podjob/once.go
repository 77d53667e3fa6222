package podjob

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"saltbridge/saltbridge/kube/podonce"
	"saltbridge/saltbridge/once"
)

// Once decides for one call whether its job's pod is to run.
type Once struct {
	Job *Job
	// Guard holds this host's record, and its note of a fired watch.
	Guard  *once.Guard
	Caller podonce.Caller
	// Token is the run's in a record of format 1.
	Token string
	// PerNode asks for one run on each host, and not one for the cluster.
	PerNode bool
}

// Decision is what a call with once is to do.
type Decision struct {
	// Skip is the success that makes a run needless, or nil.
	Skip *Result
	// Apply runs the pod, or with Skip brings the cluster's record up to date.
	// It is nil if there is nothing to do.
	Apply func(context.Context) (Result, error)
}

// Decide reads the records, and changes nothing.
func (o *Once) Decide(ctx context.Context) (Decision, error) {
	o.Job.Once = &o.Guard.Run
	if o.PerNode {
		return o.decideOnNode(ctx)
	}
	return o.decideInCluster(ctx)
}

func (o *Once) localSuccess(cluster podonce.Identity) (*once.Record, error) {
	o.Guard.Run.Scope = cluster.UID + "/" + o.Job.Run.Namespace
	return o.Guard.Standing(once.Format1{Token: o.Token, NotBefore: cluster.Created})
}

func (o *Once) decideOnNode(ctx context.Context) (Decision, error) {
	cluster, err := podonce.Identify(ctx, o.Job.client)
	if err != nil {
		return Decision{}, err
	}
	last, err := o.localSuccess(cluster)
	if last == nil {
		return Decision{Apply: o.runOnNode}, err
	}
	return Decision{Skip: &Result{Local: last}}, nil
}

func (o *Once) runOnNode(ctx context.Context) (Result, error) {
	if err := o.Guard.Begin(); err != nil {
		return Result{}, err
	}
	return o.Job.Complete(ctx)
}

func (o *Once) decideInCluster(ctx context.Context) (Decision, error) {
	store := o.Job.clusterStore()
	record, err := store.Read(ctx)
	if err != nil {
		return Decision{}, err
	}
	if !record.Authoritative {
		if decision, err := o.decideByLocalRecord(ctx, record); decision.Skip != nil || err != nil {
			return decision, err
		}
	}
	success, err := store.Standing(ctx, record, o.Caller)
	if success == nil {
		return Decision{Apply: o.runInCluster}, err
	}
	decision := Decision{Skip: &Result{Shared: success}}
	if o.Caller.Triggered {
		// The record must note that the run has answered this host's watch.
		decision.Apply = o.runInCluster
	}
	return decision, nil
}

// decideByLocalRecord lets what this host has run on its own count, until the cluster knows better.
func (o *Once) decideByLocalRecord(ctx context.Context, shared *podonce.Record) (Decision, error) {
	cluster, err := podonce.Identify(ctx, o.Job.client)
	if apierrors.IsForbidden(err) {
		cluster, err = podonce.Identity{UID: o.Job.client.Config.Host}, nil
	}
	if err != nil {
		return Decision{}, err
	}
	last, err := o.localSuccess(cluster)
	if last == nil || err != nil {
		return Decision{}, err
	}
	decision := Decision{Skip: &Result{Local: last}}
	if shared.Success == nil {
		decision.Apply = func(ctx context.Context) (Result, error) {
			result := Result{Local: last}
			if err := o.Job.clusterStore().Import(ctx, o.Caller, last.Job, last.Finished); err != nil {
				result.Warnings = []string{"The other hosts cannot learn of this success: " + err.Error()}
			}
			return result, nil
		}
	}
	return decision, nil
}

// runInCluster takes the job's turn among the hosts.
func (o *Once) runInCluster(ctx context.Context) (Result, error) {
	job := o.Job
	job.InCluster, job.AnswersWatch = true, o.Caller.Triggered
	for {
		if err := job.engine.Record(job.Facts); err != nil {
			return Result{}, err
		}
		turn, err := job.clusterStore().Acquire(ctx, o.Caller, job.Run, job.SuccessRetcodes)
		var result Result
		switch {
		case err != nil:
			return Result{}, err
		case turn.Shared != nil:
			if err := o.Guard.ClearTrigger(); err != nil {
				return Result{}, err
			}
			return Result{Run: job.Run, Shared: turn.Shared}, nil
		case turn.Abandoned != nil:
			result, err = job.takeOver(ctx, turn)
		default:
			result, err = job.Complete(ctx)
		}
		if !errors.Is(err, ErrUndone) {
			return result, err
		}
	}
}

func (j *Job) takeOver(ctx context.Context, turn podonce.Turn) (Result, error) {
	claim, facts := turn.Abandoned, j.Facts
	facts.Run, facts.SuccessRetcodes = claim.Run, claim.SuccessRetcodes
	facts.InTheWay, facts.AnswersWatch = !turn.Answers, facts.AnswersWatch && turn.Answers
	j.engine.Progress(fmt.Sprintf("taking over pod %s, since %s has fallen silent", claim.Run, claim.Host))
	if err := j.engine.Record(facts); err != nil {
		return Result{}, err
	}
	return New(j.engine, j.client, j.records, facts).Adopt(ctx)
}

// updateOnce tells the once record how the run has ended.
func (j *Job) updateOnce(ctx context.Context) error {
	succeeded := j.Outcome != nil && j.Outcome.Failure == ""
	switch {
	case j.InCluster:
		return j.updateClusterRecord(ctx, succeeded)
	case succeeded && j.Once != nil:
		warning, err := j.records.Succeeded(*j.Once, j.engine.JobID)
		if warning != "" {
			j.Outcome.Warnings = append(j.Outcome.Warnings, warning)
		}
		return err
	case succeeded && j.OnceToken != "":
		return j.records.SucceededInFormat1(j.OnceToken, j.engine.JobID)
	}
	return nil
}

func (j *Job) updateClusterRecord(ctx context.Context, succeeded bool) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recordTime)
	defer cancel()
	if j.Run.Unstarted {
		_, err := j.clusterStore().Conclude(ctx, j.Run, false, nil)
		return err
	}
	earlier, err := j.clusterStore().Conclude(ctx, j.Run, succeeded, j.Outcome.ExitCode)
	if err != nil {
		return err
	}
	if earlier != nil && earlier.ExitCode != nil && j.Outcome.ExitCode == nil {
		j.takeOutcome(earlier)
	}
	if j.AnswersWatch {
		j.Outcome.warn((&once.Guard{Store: j.records, Run: *j.Once}).ClearTrigger())
	}
	return nil
}

// takeOutcome learns the end of a pod that another host has finished and removed.
func (j *Job) takeOutcome(seen *podonce.Outcome) {
	j.Outcome.ExitCode, j.Outcome.Failure, j.Outcome.Code = seen.ExitCode, "", ""
	if !seen.Succeeded {
		j.fail(fmt.Errorf("pod %s failed, and its first container %w with code %d", j.Run, ErrExited, *seen.ExitCode))
	}
	j.Outcome.LogGaps = []string{"another host finished the run while this one was away"}
}
