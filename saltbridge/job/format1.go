package job

import (
	"context"
	"fmt"

	"saltbridge/saltbridge/op"
)

// A fingerprint of format 1 hashed the names of Go's fields. A record holds no
// arguments from which to make a new one, so such a job is known by the rest.

// isRequest reports whether the stored job with r's id is the one that r asks for.
func (r *record) isRequest(stored record) bool {
	if stored.Format == 1 {
		return r.resembles(stored)
	}
	return stored.Fingerprint == r.Fingerprint
}

func (r *record) resembles(other record) bool {
	return r.Function == other.Function && r.Name == other.Name && r.Test == other.Test
}

// awaitPossibleTwins waits for open jobs of format 1 that may be doing r's work.
// Since that is not certain, r may neither join them nor run beside them.
func (e *Engine) awaitPossibleTwins(ctx context.Context, r record, call *op.Call) error {
	if operation := e.Catalogue[r.Function]; operation == nil || !operation.JoinsByContent || r.Test || r.Format == 1 {
		return nil
	}
	for _, job := range append(e.openElsewhere(), e.live()...) {
		twin := job.snapshot()
		if twin.Format != 1 || twin.Outcome != nil || !r.resembles(twin) {
			continue
		}
		call.Progressf("waiting for %s, which has the same name", twin.ID)
		if _, err := e.await(ctx, job, func(op.Progress) {}); err != nil {
			return fmt.Errorf("cannot start while %s, which has the same name, is running: %w", twin.ID, err)
		}
	}
	return nil
}
