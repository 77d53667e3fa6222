// Package wait repeats a look until it finds evidence or its context ends.
package wait

import (
	"context"
	"time"
)

// Pace spaces out the looks: the pause starts at First, and doubles up to Longest.
type Pace struct{ First, Longest time.Duration }

// Every is a pace that does not slow down.
func Every(pause time.Duration) Pace { return Pace{First: pause, Longest: pause} }

// Until calls done, at once and then at the pace, until it returns true or an
// error. If ctx ends first, Until returns ctx's error.
func (p Pace) Until(ctx context.Context, done func() (bool, error)) error {
	for pause := p.First; ; pause = min(2*pause, p.Longest) {
		if finished, err := done(); finished || err != nil {
			return err
		}
		if !Pause(ctx, pause) {
			return ctx.Err()
		}
	}
}

// Poll is Until for a look that keeps its own errors. It reports whether done returned true.
func (p Pace) Poll(ctx context.Context, done func() bool) bool {
	return p.Until(ctx, func() (bool, error) { return done(), nil }) == nil
}

// Retry repeats attempt for as long as passing says that its error may go away.
// It returns the last attempt's error, also when ctx has ended.
func (p Pace) Retry(ctx context.Context, passing func(error) bool, attempt func() error) (err error) {
	_ = p.Until(ctx, func() (bool, error) {
		err = attempt()
		return err == nil || ctx.Err() != nil || !passing(err), nil
	})
	return err
}

// Pause lets time pass, and reports whether ctx is still alive.
func Pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return ctx.Err() == nil
	}
}

// Outlast returns a context that ends some time after ctx does, for cleaning up.
func Outlast(ctx context.Context, extra time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		Pause(longer, extra)
		cancel()
	})
	return longer, func() {
		stop()
		cancel()
	}
}

// Ended reports whether ctx has ended or its deadline has passed. A server that
// was told of the deadline can refuse a moment before ctx knows.
func Ended(ctx context.Context) bool {
	deadline, has := ctx.Deadline()
	return ctx.Err() != nil || has && !time.Now().Before(deadline)
}
