package podonce

import (
	"context"
	"errors"
	"fmt"
	"time"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/pod"
	"saltbridge/saltbridge/wait"
)

const (
	heartbeatInterval = 3 * time.Second
	// silentPolls is how often a claim is read unchanged before it is taken over:
	// 15 s. Counting reads needs no common clock, and an outage does not count.
	silentPolls = 30
)

// ErrTakenOver says that a run may not start, since its claim has lapsed.
var ErrTakenOver = errors.New("another host took this one for dead, and has taken its turn")

// Standing returns the success that makes the caller's run needless, or nil.
// It writes nothing.
func (s Store) Standing(ctx context.Context, record *Record, caller Caller) (*Outcome, error) {
	if record.Success == nil {
		return nil, nil
	}
	digest, err := s.digest(ctx, record, caller)
	if err != nil {
		return nil, err
	}
	return record.standing(caller, digest, time.Now()), nil
}

// Import gives a record that is still empty a success that a host remembers on its own.
func (s Store) Import(ctx context.Context, caller Caller, job string, finished time.Time) error {
	return s.update(ctx, func(record *Record) (bool, error) {
		if record.Authoritative || record.Success != nil || record.Running != nil {
			return false, nil
		}
		digest, err := s.digestToStore(ctx, record, caller)
		origin := Origin{Digest: digest, Image: caller.Image, Key: caller.Key, Host: caller.Host, Job: job}
		record.Success = &Outcome{Origin: origin, Succeeded: true, Finished: finished}
		return true, err
	})
}

// Turn is what a caller is to do. If it is empty, the caller has the claim.
type Turn struct {
	// Shared is another call's outcome that stands for this one: a success, or
	// the failure of a run that the caller has waited for.
	Shared *Outcome
	// Abandoned is a run whose host has fallen silent. The caller is to finish it.
	Abandoned *Claim
	// Answers says that the abandoned run is the one that the caller asks for.
	Answers bool
}

// Acquire claims the next run for the caller. It first waits for a run in
// progress, whose outcome may then be all that the caller needs.
func (s Store) Acquire(ctx context.Context, caller Caller, run pod.Run, successRetcodes []int) (Turn, error) {
	w := &waiter{Store: s, caller: caller, claim: Claim{Run: run, SuccessRetcodes: successRetcodes}}
	err := wait.Every(pollInterval).Until(ctx, func() (bool, error) {
		err := s.update(ctx, func(record *Record) (bool, error) { return w.step(ctx, record) })
		return w.turn != nil, err
	})
	switch {
	case err == nil:
		return *w.turn, nil
	case w.reason != "":
		return Turn{}, kube.EndedWhile(err, w.reason)
	}
	return Turn{}, err
}

// waiter is one call's way to its turn.
type waiter struct {
	Store
	caller Caller
	claim  Claim
	// turn holds once the record is written.
	turn *Turn

	// The digest is made again only if the key changes.
	key    keyRef
	digest string

	awaitedPod, reason string
	lastVersion        string
	unchanged          int
}

func (w *waiter) step(ctx context.Context, record *Record) (write bool, err error) {
	w.turn = nil
	if w.digest == "" || record.Key != w.key {
		if w.digest, err = w.digestToStore(ctx, record, w.caller); err != nil {
			return false, err
		}
		w.key = record.Key
	}
	return w.decide(record, time.Now()), nil
}

func (w *waiter) decide(record *Record, now time.Time) (write bool) {
	if record.isRunning(w.claim.Run) {
		w.turn = &Turn{}
		return false
	}
	if failure := record.Failure; failure != nil && failure.Pod == w.awaitedPod && failure.answers(w.caller, w.digest) {
		w.turn = &Turn{Shared: failure}
		return false
	}
	if success := record.standing(w.caller, w.digest, now); success != nil {
		w.turn = &Turn{Shared: success}
		success.noteWatch(w.caller)
		return w.caller.Triggered
	}
	running := record.Running
	if running == nil {
		w.claim.Origin = Origin{Digest: w.digest, Image: w.caller.Image, Key: w.caller.Key, Host: w.caller.Host, Job: w.caller.Job}
		w.claim.noteWatch(w.caller)
		w.turn, record.Running = &Turn{}, &w.claim
		return true
	}
	if running.Run.Name != w.awaitedPod {
		w.awaitedPod = running.Run.Name
		w.reason = fmt.Sprintf("waiting for pod %s, which %s runs as %s", running.Run, running.Host, running.Job)
		w.Progress(w.reason)
	}
	if w.unchanged++; record.version != w.lastVersion {
		w.lastVersion, w.unchanged = record.version, 0
	}
	if w.unchanged < silentPolls {
		return false
	}
	w.turn = &Turn{Abandoned: running, Answers: !running.Run.Unstarted && running.answers(w.caller, w.digest)}
	if w.turn.Answers {
		running.noteWatch(w.caller)
	}
	if running.Run.Unstarted {
		// Dropping the claim in this write keeps a slow host from starting its pod after all.
		record.Running = nil
	}
	running.Heartbeat++
	return true
}

// Attend shows the other hosts that the run is looked after, until stop is called.
func (s Store) Attend(ctx context.Context, run pod.Run) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for wait.Pause(ctx, heartbeatInterval) {
			// At worst another host attends to the run as well.
			_ = s.update(ctx, func(record *Record) (bool, error) {
				if record.isRunning(run) {
					record.Running.Heartbeat++
				}
				return record.isRunning(run), nil
			})
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

// CatchUp tells an adopted run what another host has done with it meanwhile.
func (s Store) CatchUp(ctx context.Context, run *pod.Run) {
	// A record that cannot be read fails the run where its outcome is stored.
	if record, err := s.Read(ctx); err == nil && record.isRunning(*run) {
		run.CatchUp(record.Running.Run)
	}
}

// Save stores how far the claimed run has got.
func (s Store) Save(ctx context.Context, run pod.Run) error {
	return s.update(ctx, func(record *Record) (bool, error) {
		if !record.isRunning(run) {
			return false, ErrTakenOver
		}
		record.Running.Run = run
		return true, nil
	})
}

// Conclude gives up the claim, and records the outcome of a run that has
// started. If another host was first, it returns the outcome that that one saw.
func (s Store) Conclude(ctx context.Context, run pod.Run, succeeded bool, exitCode *int) (earlier *Outcome, err error) {
	err = s.update(ctx, func(record *Record) (bool, error) {
		switch {
		case !record.isRunning(run):
			earlier = record.outcomeOf(run.Name)
			return false, nil
		case run.Unstarted:
			record.Running = nil
		default:
			record.conclude(succeeded, exitCode, time.Now())
		}
		return true, nil
	})
	return earlier, err
}
