package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Retry is retry, for the packages below this one.
func (c *Client) Retry(ctx context.Context, attempt func() error) error { return c.retry(ctx, attempt) }

// Await is await, for the packages below this one.
func Await[T metav1.Object, L runtime.Object](ctx context.Context, c *Client, resource watchable[L], match metav1.ListOptions, done func([]T) (bool, error)) error {
	return await(ctx, c, resource, match, done)
}

// Pause is pause, for the packages below this one.
func Pause(ctx context.Context, interval time.Duration) bool { return pause(ctx, interval) }

// EndedWhile adds to the error that ended a wait what the wait was for, which
// takes the place of a context's own words.
func EndedWhile(err error, awaited string) error {
	if errors.Unwrap(err) == nil && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)) {
		return cutShort{err, awaited}
	}
	return fmt.Errorf("%w; %s", err, awaited)
}
