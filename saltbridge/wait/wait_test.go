package wait

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestUntilSlowsDownAndEndsAtTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 12*time.Second)
		defer cancel()
		start := time.Now()
		var looks []float64
		err := Pace{First: time.Second, Longest: 4 * time.Second}.Until(ctx, func() (bool, error) {
			looks = append(looks, time.Since(start).Seconds())
			return false, nil
		})
		if !errors.Is(err, context.DeadlineExceeded) || !slices.Equal(looks, []float64{0, 1, 3, 7, 11}) {
			t.Errorf("looked at %v, and gave %v", looks, err)
		}
	})
}

func TestRetryStopsAtAnErrorThatWillNotPass(t *testing.T) {
	answers := []error{io.EOF, io.EOF, io.ErrClosedPipe, nil}
	err := Every(time.Microsecond).Retry(t.Context(), func(err error) bool { return errors.Is(err, io.EOF) }, func() error {
		answer := answers[0]
		answers = answers[1:]
		return answer
	})
	if !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func TestOutlastEndsLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		longer, stop := Outlast(ctx, time.Minute)
		defer stop()
		start := time.Now()
		if <-longer.Done(); time.Since(start) != 61*time.Second {
			t.Errorf("it ended after %v", time.Since(start))
		}
	})
}
