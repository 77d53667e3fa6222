package job

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"time"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/op"
)

const (
	unreportedFormat = 1
	// ackGrace is how long a result that was just made is taken to be on its
	// way, so that a call queued behind it does not report its changes too.
	ackGrace = time.Second
	// reportLockWait bounds the wait for a lock that is held for one write.
	reportLockWait = 30 * time.Second
)

// unreported holds one state's changes until a caller acknowledges them.
type unreported struct {
	Format int `json:"format"`
	// Job is the last job that added to the changes.
	Job     string `json:"job"`
	Changes Values `json:"changes"`
}

func (e *Engine) lockReports(key string) (release func(), err error) {
	ctx, cancel := context.WithTimeout(context.Background(), reportLockWait)
	defer cancel()
	return e.locks.acquire(ctx, []string{reportLock(key)}, func(string) {})
}

// withUnreported calls use with the state's entry, or nil, under its lock.
func (e *Engine) withUnreported(key string, use func(path string, pending *unreported) error) error {
	release, err := e.lockReports(key)
	if err != nil {
		return err
	}
	defer release()
	path, pending := e.store.path(unreportedDir, key), &unreported{}
	if err := durable.ReadJSON(path, unreportedFormat, pending); errors.Is(err, fs.ErrNotExist) {
		pending = nil
	} else if err != nil {
		return err
	}
	return use(path, pending)
}

// redeliver stores the outcome's changes as unreported, and adds to it those
// that were. It returns the job that an acknowledgement of it settles.
func (e *Engine) redeliver(r *record, outcome *Outcome) (reports string, err error) {
	key := r.reportKey()
	e.awaitAck(key)
	err = e.withUnreported(key, func(path string, pending *unreported) error {
		next := unreported{Format: unreportedFormat, Job: r.ID, Changes: outcome.Changes}
		fresh := len(outcome.Changes) > 0
		switch {
		case pending == nil && !fresh:
			return nil
		case pending != nil && !fresh:
			next = *pending
		case pending != nil && e.kindOf(r.Function) == op.Action:
			next.Changes = mergeChanges(lastingChanges(pending.Changes), outcome.Changes)
		case pending != nil:
			next.Changes = mergeChanges(pending.Changes, outcome.Changes)
		}
		// Salt fires no watch on a failure, so earlier changes must outlive one.
		if !outcome.Failed() || pending == nil {
			outcome.Changes, reports = next.Changes, next.Job
		}
		if pending != nil && pending.Job != r.ID && !outcome.Failed() {
			outcome.Comment += fmt.Sprintf("\nThe changes include those of %s, whose caller never got them.", pending.Job)
			if r.Test {
				outcome.Result = nil
			}
		}
		if r.Test {
			reports = ""
		}
		if r.Test || !fresh {
			return nil
		}
		return durable.WriteJSON(path, next)
	})
	return reports, err
}

// awaitAck gives the caller of the state's last job a moment to acknowledge.
func (e *Engine) awaitAck(key string) {
	e.mu.Lock()
	last := e.lastReport[key]
	e.mu.Unlock()
	if last == nil {
		return
	}
	select {
	case <-last.acked:
	case <-time.After(time.Until(last.snapshot().Finished.Add(ackGrace))):
	}
}

// Ack notes that the caller of a job has its result.
func (e *Engine) Ack(id string) error {
	job, err := e.lookup(canonicalID(id))
	if job == nil {
		return err
	}
	if waitedFor := job.waitedFor.Load(); waitedFor != nil {
		job = waitedFor
	}
	r := job.snapshot()
	if r.Reports == "" {
		return nil
	}
	defer job.ackOnce.Do(func() { close(job.acked) })
	return e.withUnreported(r.reportKey(), func(path string, pending *unreported) error {
		if pending == nil || pending.Job != r.Reports {
			return nil
		}
		// Unsynced: a lost acknowledgement only reports a change again.
		return os.Remove(path)
	})
}

// lastingChanges are those of an action that still hold after its next run: the
// maps, such as collected files. The rest, such as output, describes one run.
func lastingChanges(changes Values) Values {
	lasting := Values{}
	for key, value := range changes {
		if _, isMap := value.(map[string]any); isMap {
			lasting[key] = value
		}
	}
	return lasting
}

// mergeChanges spans two sets of changes: the older "old" and the newer "new".
func mergeChanges(older, newer map[string]any) map[string]any {
	merged := maps.Clone(newer)
	if old, ok := older["old"]; ok {
		if _, ok := newer["new"]; ok {
			merged["old"] = old
			return merged
		}
	}
	for key, before := range older {
		after, changedAgain := newer[key]
		beforeMap, ok1 := before.(map[string]any)
		afterMap, ok2 := after.(map[string]any)
		switch {
		case !changedAgain:
			merged[key] = before
		case ok1 && ok2:
			merged[key] = mergeChanges(beforeMap, afterMap)
		}
	}
	return merged
}
