package job

import (
	"errors"
	"fmt"
	"io/fs"

	"saltbridge/saltbridge/durable"
)

// begunFormat 1 has a fingerprint that cannot be made again, so it stands for
// any request of its state: a change is better reported than lost.
const begunFormat = 2

// begun holds the changes that a state's job may have made before it died.
// Once the same request has converged, one of the two jobs has made them.
type begun struct {
	Format      int    `json:"format"`
	Job         string `json:"job"`
	Fingerprint string `json:"fingerprint"`
	Changes     Values `json:"changes"`
	// lost is true when the file is damaged.
	lost bool
}

// withBegun calls use with the state's entry under its lock. The entry is nil
// unless it is of the same request.
func (e *Engine) withBegun(r *record, use func(path string, entry *begun) error) error {
	release, err := e.lockReports(r.reportKey())
	if err != nil {
		return err
	}
	defer release()
	path, entry := e.store.path(begunDir, r.reportKey()), &begun{}
	switch err := durable.ReadJSON(path, begunFormat, entry); {
	case errors.Is(err, durable.ErrDamaged):
		entry = &begun{lost: true}
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case entry.Format != 1 && entry.Fingerprint != r.realFingerprint():
		entry = nil
	}
	return use(path, entry)
}

// saveAtRisk keeps what an undone job had put at risk, for the call that repeats it.
func (e *Engine) saveAtRisk(r *record) error {
	return e.withBegun(r, func(path string, earlier *begun) error {
		next := begun{Format: begunFormat, Job: r.ID, Fingerprint: r.Fingerprint, Changes: r.AtRisk}
		if earlier != nil {
			next.Changes = mergeChanges(earlier.Changes, r.AtRisk)
		}
		return writeJSON(path, next)
	})
}

// addAtRisk adds to a success the changes that its dead forerunner had begun.
func (e *Engine) addAtRisk(r *record, outcome *Outcome) error {
	return e.withBegun(r, func(path string, entry *begun) error {
		if entry == nil {
			return nil
		}
		if entry.lost {
			outcome.Warnings = append(outcome.Warnings, lostChange(path, r))
			return nil
		}
		if len(outcome.Changes) == 0 {
			outcome.Comment += fmt.Sprintf("\nThe changes were made by %s before it was interrupted.", entry.Job)
		}
		outcome.Changes = mergeChanges(entry.Changes, outcome.Changes)
		if r.Test {
			outcome.Result = nil
		}
		return nil
	})
}

// forgetBegun follows any success of the state, since another request's
// changes can no longer be told from this one's.
func (e *Engine) forgetBegun(r *record) error {
	return e.withBegun(r, func(path string, _ *begun) error { return durable.Remove(path) })
}
