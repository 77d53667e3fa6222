package kube

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"saltbridge/saltbridge/wait"
)

// ErrUnreachable says that an API server gave no answer, and was not waited for.
var ErrUnreachable = errors.New("cannot reach the API server")

// firstAnswer is the outcome of a client's one look at whether its server is up.
type firstAnswer struct {
	limit time.Duration
	once  sync.Once
	err   error
}

// GiveUpIfDown makes Retry and Await fail with ErrUnreachable, unless the API
// server answers within limit of the first request. Later outages are waited out.
func (c *Client) GiveUpIfDown(limit time.Duration) { c.firstAnswer = &firstAnswer{limit: limit} }

func (c *Client) checkReachable(ctx context.Context) error {
	first := c.firstAnswer
	if first == nil {
		return nil
	}
	first.once.Do(func() { first.err = c.probe(ctx, first.limit) })
	return first.err
}

// probe leaves any refusal for the request that follows to report.
func (c *Client) probe(ctx context.Context, limit time.Duration) error {
	if err := c.LogIn(ctx); err != nil && ctx.Err() != nil {
		return endedDuring(ctx, err, nil)
	} else if err != nil {
		return err
	}
	if deadline, limited := ctx.Deadline(); limited {
		limit = min(limit, time.Until(deadline)/2)
	}
	probing, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	cause := "it gives no answer"
	err := wait.Every(RetryInterval).Until(probing, func() (bool, error) {
		err := c.API.REST().Get().AbsPath("/version").Do(probing).Error()
		if err != nil && wait.Ended(probing) {
			return false, nil
		}
		if IsOutage(err) {
			cause = err.Error()
		}
		return !IsOutage(err), nil
	})
	if err == nil || ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("%w at %s (%s); start it, or correct the kubeconfig %s", ErrUnreachable, c.Server(), cause, c.Kubeconfig)
}
