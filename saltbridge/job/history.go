package job

import (
	"errors"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/op"
)

// outputKeys are the changes that hold what a container or pod printed.
var outputKeys = []string{"stdout", "stderr", "log"}

// trimHistory drops the oldest jobs, with their files and their output.
func (e *Engine) trimHistory() {
	e.trimming.Lock()
	defer e.trimming.Unlock()
	// Another process's job may have its folder before it has a record.
	isAlive := func(id string) bool { return e.isRunning(id) || !e.locks.allFree([]string{jobLock(id)}) }
	if err := e.store.trim(e.History, isAlive, e.forgetRun); err != nil {
		e.Log.Warn("cannot trim the job history", "error", err)
	}
	e.reserve.fill()
}

// forgetRun takes from the unreported changes what describes the run of a job
// that leaves the history. A state is still owed the news that there was a run.
func (e *Engine) forgetRun(id string) error {
	if len(e.store.ids(unreportedDir)) == 0 {
		return nil
	}
	r, _ := e.store.read(finishedDir, id) // one that cannot be read leads to no entry
	if r == nil || e.kindOf(r.Function) != op.Action || !e.store.has(unreportedDir, r.reportKey()) {
		return nil
	}
	return e.withUnreported(r.reportKey(), func(entry *entry) error {
		switch {
		case entry.pending == nil || entry.pending.Job != id:
			return nil
		case r.StateID != "":
			return entry.dropOutput()
		}
		if entry.pending.Changes = lastingChanges(entry.pending.Changes); len(entry.pending.Changes) == 0 {
			return durable.Remove(entry.path)
		}
		return writeJSON(entry.path, entry.pending)
	})
}

// forgetOrphanedOutput drops the output of jobs that left the history while no
// engine looked after it.
func (e *Engine) forgetOrphanedOutput() error {
	var errs []error
	for _, key := range e.store.ids(unreportedDir) {
		errs = append(errs, e.withUnreported(key, func(entry *entry) error {
			if entry.pending == nil || e.store.hasRecord(entry.pending.Job) {
				return nil
			}
			return entry.dropOutput()
		}))
	}
	return errors.Join(errs...)
}

func (e *entry) dropOutput() error {
	before := len(e.pending.Changes)
	for _, key := range outputKeys {
		if _, isText := e.pending.Changes[key].(string); isText {
			delete(e.pending.Changes, key)
		}
	}
	if len(e.pending.Changes) == before {
		return nil
	}
	return writeJSON(e.path, e.pending)
}
