package container

import (
	"context"
	"time"

	"saltbridge/saltbridge/wait"
)

var outagePace = wait.Pace{First: 10 * time.Millisecond, Longest: 500 * time.Millisecond}

// retryOutages repeats step for as long as its error is an outage.
func retryOutages(ctx context.Context, progress func(string), isOutage func(error) bool, step func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return outagePace.Retry(ctx, func(err error) bool {
		if !isOutage(err) {
			return false
		}
		progress("Waiting for the engine: " + err.Error())
		return true
	}, step)
}

// untimed ends with its context, but hides the deadline. gRPC would send that
// to containerd, whose refusal can arrive while the context still looks alive.
type untimed struct{ context.Context }

func (untimed) Deadline() (time.Time, bool) { return time.Time{}, false }
