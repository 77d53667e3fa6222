package staticpod

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/wait"
)

const (
	// lastChance is how long the old pod is waited for once the job's time is up.
	lastChance = 40 * time.Second
	// leastReturnTime is what the old pod has at least, however little the new one had.
	leastReturnTime = 3 * time.Minute
)

// ErrNotBegun is Resume's word that the pod was never touched.
var ErrNotBegun = errors.New("the change had not begun")

// Outcome is what was done. It is valid with an error too.
type Outcome struct {
	// Pod is the namespace and name in the manifest.
	Pod     string
	Changes Changes
	// UID and Containers are those of the pod that is ready.
	UID        string
	Containers []string
}

// Apply carries out the plan, and returns when the manifest's pod is ready.
func (p *Plan) Apply(ctx context.Context) (Outcome, error) {
	j := p.job
	if !p.Acts() {
		j.noteQuorum(ctx)
		return j.finish(ctx)
	}
	// From here on a dead job may hold etcd's turn.
	if err := j.Record(j.Work); err != nil {
		return Outcome{}, err
	}
	defer j.leave(ctx)
	if err := j.awaitLeave(ctx); err != nil {
		return Outcome{}, err
	}
	var content []byte
	if p.writes {
		var err error
		if content, j.Stamp, err = j.manifest.stamped(); err != nil {
			return Outcome{}, fmt.Errorf("%w the manifest for %s: %w", ErrInvalid, j.Path, err)
		}
	}
	if err := j.begin(ctx); err != nil {
		return Outcome{}, err
	}
	if !p.writes {
		return j.restart(ctx)
	}
	err := replaceFile(j.Path, p.content, content)
	// A write whose sync failed is in place all the same.
	if written, _ := ReadFile(j.Path); written != nil && written.stamp() == j.Stamp {
		j.manifest = written
		return j.finish(ctx)
	}
	if err == nil {
		err = fmt.Errorf("%w: something else changed %s meanwhile; call again", ErrConflict, j.Path)
	}
	return Outcome{}, errors.Join(err, durable.Remove(previousPath(j.Path)))
}

// Resume goes on with the work of a process that died.
func (n *Node) Resume(ctx context.Context, work Work) (Outcome, error) {
	j := &job{Node: n, Work: work}
	j.manifest, _ = ReadFile(j.Path)
	j.old, _ = ReadFile(previousPath(j.Path))
	j.member, j.masker = memberOf(j.manifest, j.old), maskerOf(j.old, j.manifest)
	j.others, _ = neighbours(j.Path, j.Pods[0]) // They only tell similar names apart.
	defer j.leave(ctx)
	switch {
	case j.Began.IsZero():
		return Outcome{}, ErrNotBegun
	case j.Failure != "":
		return j.putBack(ctx, explained{text: j.Failure, cause: ErrNotReady})
	case j.Stamp != "" && j.isWritten():
		return j.finish(ctx)
	case j.Stamp != "":
		return Outcome{}, errors.Join(ErrNotBegun, durable.Remove(previousPath(j.Path)))
	case j.manifest == nil:
		return j.outcome(), fmt.Errorf("%w: %s was removed or damaged during the restart", ErrConflict, j.Path)
	}
	// The cluster may have changed while nobody looked.
	sandboxes, err := j.sandboxes(ctx)
	isOld := func(id string) bool { return slices.Contains(j.Replaced, id) }
	if err != nil || slices.ContainsFunc(idsOf(runningIn(sandboxes)), isOld) {
		if err := j.awaitLeave(ctx); err != nil {
			return j.outcome(), err
		}
	}
	return j.restart(ctx)
}

func (j *job) isWritten() bool {
	present, _ := ReadFile(j.Path)
	return present != nil && present.stamp() == j.Stamp
}

func (j *job) leave(ctx context.Context) {
	if !j.HandsOver(ctx) {
		j.endTurn(ctx)
	}
}

func (j *job) outcome() Outcome {
	outcome := Outcome{Pod: j.Pods[0].String()}
	if !j.Began.IsZero() {
		outcome.Changes = j.Changes
	}
	return outcome
}

// begin records what runs now, which is what must be gone in the end.
func (j *job) begin(ctx context.Context) error {
	sandboxes, err := j.sandboxes(ctx)
	if err != nil {
		return err
	}
	j.Replaced, j.WasRunning = idsOf(containersOf(sandboxes)), len(runningIn(sandboxes)) > 0
	j.Began = time.Now()
	if err := j.Record(j.Work); err != nil {
		return err
	}
	return j.Ledger.forgetFiles(j.Path)
}

// restart leaves the file alone, so that whatever else manages it sees no drift.
func (j *job) restart(ctx context.Context) (Outcome, error) {
	j.Progress(fmt.Sprintf("Stopping %s", j.Pods[0]))
	if err := j.runtime.discard(ctx, j.Replaced, j.manifest.gracePeriod()); err != nil {
		return j.outcome(), explained{text: err.Error(), cause: errors.Join(err, ctx.Err())}
	}
	return j.finish(ctx)
}

// finish waits for the manifest's pod, and gives up on a new manifest that fails.
func (j *job) finish(ctx context.Context) (Outcome, error) {
	outcome := j.outcome()
	w := j.newWatch(j.manifest)
	w.replaced, w.written = j.Replaced, j.Stamp != ""
	ready, err := w.await(ctx, j.ReadyWithin)
	if err != nil && w.written && !j.HandsOver(ctx) {
		return j.giveUp(ctx, err, w)
	}
	if err != nil {
		return outcome, err
	}
	outcome.UID, outcome.Containers = ready.uid, idsOf(ready.containers)
	seen := entry{UID: ready.uid, Manifest: j.Ledger.digestOf(j.manifest), Containers: outcome.Containers, Files: map[string]string{}}
	for _, in := range j.inputs {
		seen.Files[in.path] = in.digest
	}
	err = j.Ledger.settle(j.Path, seen, firstCreated(ready.containers))
	if w.written {
		err = errors.Join(err, durable.Remove(previousPath(j.Path)))
	}
	return outcome, err
}

func (j *job) giveUp(ctx context.Context, failure error, w *watch) (Outcome, error) {
	reason := j.NoWayBack
	ignored, oldIsReady := j.isIgnored(ctx, w)
	if ignored {
		failure = followedBy(failure, "The kubelet keeps the old pod, as it does until it has reached an API server since its own start.")
	}
	switch {
	case ignored && !oldIsReady:
		reason = "the old pod is not ready either; restart the kubelet, and then call restart_static_pod"
	case w.complaints.refusal != "":
		reason = "" // It has not run, and never will.
	case j.LackedQuorum && !w.hopeless:
		reason = "etcd had no quorum before, and this member may only be waiting for the others"
	case reason == "" && j.holdsQuorum(ctx):
		reason = "another member of etcd has failed meanwhile, and the quorum needs this one"
	}
	if reason == "" {
		j.Failure = failure.Error()
		if err := j.Record(j.Work); err != nil {
			j.Warn(err.Error()) // A full disk must not keep the old manifest away.
		}
		return j.putBack(ctx, failure)
	}
	if j.Changes.Created != "" {
		return j.outcome(), followedBy(failure, "The manifest stays, since %s.", reason)
	}
	return j.outcome(), followedBy(failure, "The old manifest was not put back, since %s. It is kept as %s.", reason, previousPath(j.Path))
}

// isIgnored reports whether the kubelet has left the old pod in place for longer
// than it takes to stop one. The new manifest may then be the only way to an API server.
func (j *job) isIgnored(ctx context.Context, w *watch) (ignored, oldIsReady bool) {
	if j.old == nil || w.uid != "" || w.hopeless || time.Since(j.Began) < j.old.gracePeriod()+reactionTime {
		return false, false
	}
	ctx, cancel := wait.Outlast(ctx, answerTime)
	defer cancel()
	old := j.newWatch(j.old)
	old.written = true
	_, fault := old.look(ctx)
	return old.uid != "" && findKubelet().checkAlive(ctx) == nil, fault == nil
}

// followedBy adds a line to a failure, below the pod's log.
func followedBy(failure error, format string, args ...any) error {
	return explained{text: failure.Error() + "\n" + fmt.Sprintf(format, args...), cause: failure}
}

// putBack restores the old manifest, and says how its pod then fares.
func (j *job) putBack(ctx context.Context, failure error) (Outcome, error) {
	outcome := j.outcome()
	if j.isWritten() {
		if err := restoreFile(j.Path, j.Changes.Created != ""); err != nil {
			return outcome, followedBy(failure, "The old manifest could not be put back: %v.", err)
		}
	} else if _, err := os.Lstat(previousPath(j.Path)); err == nil {
		return outcome, followedBy(failure, "Something else has changed %s since, so the old manifest stays in %s.", j.Path, previousPath(j.Path))
	}
	outcome.Changes.PutBack = true
	deed := "The old manifest was put back"
	if j.Changes.Created != "" {
		deed = "The manifest was removed again"
	}
	j.Progress(deed)
	waiting, cancel := wait.Outlast(ctx, lastChance)
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if j.HandsOver(ctx) {
			cancel()
		}
	})()
	limit := max(j.ReadyWithin, leastReturnTime)
	old, _ := ReadFile(j.Path)
	if old == nil || !j.WasRunning {
		if !j.awaitGone(waiting, limit) {
			return outcome, followedBy(failure, "%s, but the new pod has not stopped yet.", deed)
		}
		return outcome, followedBy(failure, "%s.", deed)
	}
	j.member = memberOf(old)
	w := j.newWatch(old)
	w.restored = true
	if _, err := w.await(waiting, limit); err != nil {
		return outcome, followedBy(failure, "%s, but %v", deed, err)
	}
	return outcome, followedBy(failure, "%s, and its pod is ready.", deed)
}

// awaitGone waits until nothing of the new manifest runs.
func (j *job) awaitGone(ctx context.Context, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return watchPace.Until(ctx, func() (bool, error) {
		sandboxes, err := j.sandboxes(ctx)
		return err == nil && !slices.ContainsFunc(sandboxes, func(s sandbox) bool {
			return s.Annotations[stampAnnotation] == j.Stamp && s.isUp()
		}), nil
	}) == nil
}
