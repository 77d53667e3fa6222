package job

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/op"
)

const (
	unreportedFormat = 1
	// reportLockWait bounds the wait for a lock that is held for one write.
	reportLockWait = 30 * time.Second
	// maxEarlierJobs bounds unreported.Earlier, for a caller that never acknowledges.
	maxEarlierJobs = 16
)

// unreported holds one state's changes until a caller acknowledges them.
type unreported struct {
	Format int `json:"format"`
	// Job is the last job that added to the changes, and Earlier those before it.
	Job     string   `json:"job"`
	Earlier []string `json:"earlier,omitempty"`
	Changes Values   `json:"changes"`
}

func (u *unreported) jobs() []string {
	if u == nil {
		return nil
	}
	return append(slices.Clone(u.Earlier), u.Job)
}

// entry is one state's file in unreportedDir.
type entry struct {
	path string
	// pending is nil when the file is missing or lost.
	pending *unreported
	// lost is true when the file is damaged, and the history cannot replace it.
	lost bool
}

func (e *Engine) lockReports(key string) (release func(), err error) {
	ctx, cancel := context.WithTimeout(context.Background(), reportLockWait)
	defer cancel()
	return e.locks.acquire(ctx, []string{reportLock(key)}, func(string) {})
}

// withUnreported calls use with the state's entry, under its lock.
func (e *Engine) withUnreported(key string, use func(*entry) error) error {
	release, err := e.lockReports(key)
	if err != nil {
		return err
	}
	defer release()
	found, err := e.readUnreported(key)
	if err != nil {
		return err
	}
	return use(&found)
}

func (e *Engine) readUnreported(key string) (entry, error) {
	found := entry{path: e.store.path(unreportedDir, key), pending: &unreported{}}
	switch err := durable.ReadJSON(found.path, unreportedFormat, found.pending); {
	case errors.Is(err, fs.ErrNotExist):
		found.pending = nil
	case errors.Is(err, durable.ErrDamaged), err == nil && found.pending.Job == "":
		found.pending = e.lastReported(key)
		found.lost = found.pending == nil
	case err != nil:
		return entry{}, err
	}
	return found, nil
}

// lastToAdd is the Job of a state's entry, or empty. It tries the file's first
// bytes, since the changes of a large tree take megabytes.
func (e *Engine) lastToAdd(key string) (string, error) {
	if file, err := os.Open(e.store.path(unreportedDir, key)); err == nil {
		defer file.Close()
		var format int
		var job string
		if _, err := fmt.Fscanf(file, `{"format":%d,"job":%q`, &format, &job); err == nil && format == unreportedFormat && job != "" {
			return job, nil
		}
	}
	found, err := e.readUnreported(key)
	if found.pending == nil {
		return "", err
	}
	return found.pending.Job, nil
}

// lastReported makes a state's entry again from the newest result that carried
// it. It returns nil when the history has none.
func (e *Engine) lastReported(key string) *unreported {
	for _, id := range e.store.newestFirst() {
		r, err := e.store.read(finishedDir, id)
		if err == nil && r.reportKey() == key && r.Reports != "" {
			return &unreported{Format: unreportedFormat, Job: r.Reports, Changes: r.Outcome.Changes}
		}
	}
	return nil
}

// unreportedJobs is op.Call.Unreported.
func (e *Engine) unreportedJobs(r *record) (jobs []string) {
	if r.StateID == "" || !e.store.has(unreportedDir, r.reportKey()) {
		return nil
	}
	// redeliver meets the same error, and reports it.
	_ = e.withUnreported(r.reportKey(), func(entry *entry) error {
		jobs = entry.pending.jobs()
		return nil
	})
	return jobs
}

// redeliver stores the outcome's changes as unreported, and adds to it those
// that were. It returns the job that an acknowledgement of it settles.
func (e *Engine) redeliver(r *record, outcome *Outcome) (reports string, err error) {
	key := r.reportKey()
	e.deliveries.await(key)
	var told []string
	err = e.withUnreported(key, func(entry *entry) error {
		if err := entry.admitLoss(r, outcome); err != nil {
			return err
		}
		pending, fresh := entry.pending, len(outcome.Changes) > 0
		if pending == nil && !fresh {
			return nil
		}
		next := e.extend(pending, r, outcome.Changes)
		// Salt fires no watch on a failure, so earlier changes must outlive one.
		if !outcome.Failed() || pending == nil {
			outcome.Changes, reports = next.Changes, next.Job
		}
		if pending != nil && pending.Job != r.ID && !outcome.Failed() {
			outcome.Comment += fmt.Sprintf("\nThe changes include those of %s, whose caller never got them.", pending.Job)
			told = pending.jobs()
		}
		if r.Test || !fresh {
			return nil
		}
		return writeJSON(entry.path, next)
	})
	if !r.Test {
		return reports, errors.Join(err, e.handOver(r, told))
	}
	if len(told) > 0 {
		outcome.Result = nil
	}
	return "", err
}

// admitLoss says once that the entry is lost.
func (e *entry) admitLoss(r *record, outcome *Outcome) error {
	if !e.lost {
		return nil
	}
	outcome.Warnings = append(outcome.Warnings, lostChange(e.path, r))
	if r.Test {
		return nil
	}
	return durable.Remove(e.path)
}

func lostChange(path string, r *record) string {
	return fmt.Sprintf("%s was damaged, so an earlier change to %s may never have been reported; restart whatever watches it", path, r.Name)
}

// extend adds a job's changes to those that are pending, which may be nil.
func (e *Engine) extend(pending *unreported, r *record, changes Values) *unreported {
	next := &unreported{Format: unreportedFormat, Job: r.ID, Changes: changes}
	switch {
	case pending == nil:
		return next
	case len(changes) == 0:
		return pending
	case e.kindOf(r.Function) == op.Action:
		next.Changes = mergeChanges(lastingChanges(pending.Changes), changes)
	default:
		next.Changes = mergeChanges(pending.Changes, changes)
	}
	earlier := pending.jobs()
	next.Earlier = earlier[max(0, len(earlier)-maxEarlierJobs):]
	return next
}

// handOver calls Options.HandOver, if r's run is told of the changes of other jobs.
func (e *Engine) handOver(r *record, jobs []string) error {
	if len(jobs) == 0 || r.RunID == "" || e.HandOver == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), reportLockWait)
	defer cancel()
	return e.HandOver(ctx, &op.Call{JobID: r.ID, StateID: r.StateID, RunID: r.RunID, Unreported: jobs}, r.Name)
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
