package staticpod

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"saltbridge/saltbridge/etcd"
	"saltbridge/saltbridge/wait"
)

// startPatience is how long a kubelet or a runtime that has just been started has to answer.
const startPatience = 30 * time.Second

// turnMargin keeps a member's turn past the job's deadline, while the old manifest is put back.
const turnMargin = 2 * time.Minute

var guardPace = wait.Pace{First: 250 * time.Millisecond, Longest: 2 * time.Second}

// mayStop looks once whether the pod can be stopped now, and notes what it learns of etcd.
func (j *job) mayStop(ctx context.Context) error {
	if err := findKubelet().checkAlive(ctx); err != nil {
		return err
	}
	sandboxes, err := j.sandboxes(ctx)
	if err != nil || j.member == nil {
		return err
	}
	isDown := len(runningIn(sandboxes)) == 0
	cluster, self, err := j.member.inspect(ctx, j.Etcd, j.Path)
	j.HadQuorum = err == nil && cluster.HasQuorum()
	j.LackedQuorum = !cluster.HasQuorum() && (isDown || err == nil)
	switch {
	case isDown, err != nil && j.AllowDowntime:
		return nil
	case err != nil:
		return fmt.Errorf("%w, since the cluster cannot be asked whether it can spare it: %s; give endpoints and certificates, or set allow_downtime=true",
			etcd.ErrQuorum, j.masker.Text(err.Error()))
	}
	return cluster.MayStop(self, j.AllowDowntime)
}

// noteQuorum lets a call that stops nothing require a healthy member too, where the cluster has a quorum.
func (j *job) noteQuorum(ctx context.Context) {
	if j.member != nil {
		cluster, _, err := j.member.inspect(ctx, j.Etcd, j.Path)
		j.HadQuorum = err == nil && cluster.HasQuorum()
	}
}

// awaitLeave returns once the pod may be stopped. A member of etcd then holds
// the cluster's turn, without which several nodes could all find at the same
// moment that the others are healthy.
func (j *job) awaitLeave(ctx context.Context) error {
	began := time.Now()
	var obstacle error
	var leastPatience time.Duration
	err := guardPace.Until(ctx, func() (bool, error) {
		patience, found := j.tryLeave(ctx)
		if found == nil {
			return true, nil
		}
		if obstacle == nil || !wait.Ended(ctx) {
			obstacle = found
		}
		if patience == untilDeadline {
			// That member's restart may bring an election, and the others see it back a moment later.
			began, leastPatience = time.Now(), etcd.SettleTime
		} else if time.Since(began) >= max(patience, leastPatience) {
			return false, obstacle
		}
		j.Progress(obstacle.Error())
		return false, nil
	})
	if err != nil && ctx.Err() != nil {
		return explained{text: "the pod was left as it is: " + obstacle.Error(), cause: ctx.Err()}
	}
	return err
}

// untilDeadline is the patience for another member's turn, which is sure to end.
const untilDeadline = -1

func (j *job) tryLeave(ctx context.Context) (patience time.Duration, obstacle error) {
	turnErr := j.takeTurn(ctx)
	if errors.Is(turnErr, etcd.ErrTurnTaken) {
		sandboxes, err := j.sandboxes(ctx)
		if err != nil || len(runningIn(sandboxes)) > 0 {
			return untilDeadline, turnErr
		}
		turnErr = nil // A member that is down takes nothing from the quorum.
	}
	if err := j.mayStop(ctx); err != nil {
		j.endTurn(ctx)
		if errors.Is(err, etcd.ErrQuorum) {
			return j.WaitFor, err
		}
		return startPatience, err
	}
	switch {
	case turnErr == nil, !j.HadQuorum:
	case errors.Is(turnErr, etcd.ErrNoWrites):
		// The change may be the very cure, such as a larger quota.
		j.Warn(fmt.Sprintf("Other nodes were not kept from stopping their members meanwhile: %v.", turnErr))
	default:
		return startPatience, fmt.Errorf("%w: %w", etcd.ErrQuorum, turnErr)
	}
	return 0, nil
}

// holdsQuorum reports whether the new manifest's member works, and has become
// one that the cluster cannot spare.
func (j *job) holdsQuorum(ctx context.Context) bool {
	m := memberOf(j.manifest)
	if m == nil {
		return false
	}
	ctx, cancel := wait.Outlast(ctx, answerTime)
	defer cancel()
	cluster, self, err := m.inspect(ctx, j.Etcd, j.Path)
	return err == nil && self.Healthy && cluster.MayStop(self, true) != nil
}

func (j *job) turnHolder() string { return filepath.Base(j.Path) + " on " + j.name }

func (j *job) takeTurn(ctx context.Context) error {
	if j.member == nil {
		return nil
	}
	target, err := j.member.target(j.Etcd, j.Path)
	if err != nil {
		return err
	}
	length := 2 * j.ReadyWithin
	if deadline, has := ctx.Deadline(); has {
		length = time.Until(deadline)
	}
	return target.TakeTurn(ctx, j.turnHolder(), length+turnMargin)
}

func (j *job) endTurn(ctx context.Context) {
	if j.member == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTime)
	defer cancel()
	if target, err := j.member.target(j.Etcd, j.Path); err == nil {
		_ = target.EndTurn(ctx, j.turnHolder()) // It also runs out by itself.
	}
}

// explained is a cause, such as a context's, in words that say what was going on.
type explained struct {
	text  string
	cause error
}

func (e explained) Error() string { return e.text }
func (e explained) Unwrap() error { return e.cause }
