package calico

import (
	"context"
	"time"
)

const pollInterval = 250 * time.Millisecond

// Poll calls done, at once and then a few times a second, until it returns
// true. It returns false if ctx ends first.
func Poll(ctx context.Context, done func() bool) bool {
	for !done() {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(pollInterval):
		}
	}
	return true
}
