package container

import (
	"context"
	"time"
)

// persist repeats step for as long as its error is an outage.
func persist(ctx context.Context, progress func(string), isOutage func(error) bool, step func() error) error {
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := step()
		if err == nil || ctx.Err() != nil || !isOutage(err) {
			return err
		}
		progress("Waiting for the engine: " + err.Error())
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}

// outlast returns a context that ends some time after ctx does.
func outlast(ctx context.Context, extra time.Duration) (context.Context, context.CancelFunc) {
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(extra):
			cancel()
		case <-patient.Done():
		}
	})
	return patient, func() { stop(); cancel() }
}

// untimed ends with its context, but hides the deadline. gRPC would send that
// to containerd, whose refusal can arrive while the context still looks alive.
type untimed struct{ context.Context }

func (untimed) Deadline() (time.Time, bool) { return time.Time{}, false }
