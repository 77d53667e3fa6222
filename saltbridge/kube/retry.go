package kube

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"saltbridge/saltbridge/kube/kubeconfig"
	"saltbridge/saltbridge/wait"
)

// RetryInterval bounds how late a wait notices that the API server is back.
const RetryInterval = 250 * time.Millisecond

// Retry repeats attempt while the API server is down or starting, until ctx
// ends. An attempt whose answer was lost may have taken effect, so it must be
// safe to repeat.
func (c *Client) Retry(ctx context.Context, attempt func() error) error {
	if err := c.checkReachable(ctx); err != nil {
		return err
	}
	var outage, brokenOff error
	err := wait.Every(RetryInterval).Until(ctx, func() (bool, error) {
		err := attempt()
		// A server that is starting forbids everything until it has read its
		// roles, so only a ready server's refusal is final.
		wasReady := apierrors.IsForbidden(err) && c.ready(ctx)
		if wasReady {
			err = attempt()
		}
		switch {
		case err == nil:
			return true, nil
		case ctx.Err() != nil:
			brokenOff = err
			return false, ctx.Err()
		case !IsOutage(err) && (wasReady || !apierrors.IsForbidden(err)):
			return false, err
		}
		outage = err
		if c.OnOutage != nil {
			c.OnOutage(err)
		}
		return false, nil
	})
	if err != nil && ctx.Err() != nil {
		return endedDuring(ctx, brokenOff, outage)
	}
	return err
}

func (c *Client) ready(ctx context.Context) bool {
	err := c.API.REST().Get().AbsPath("/readyz").Do(ctx).Error()
	return err == nil || apierrors.IsNotFound(err)
}

// cutShort is the end of a context, in words that say what had not happened.
type cutShort struct {
	cause   error
	missing string
}

func (e cutShort) Error() string { return e.missing }
func (e cutShort) Unwrap() error { return e.cause }

// endedDuring describes the end of ctx, by the attempt that it broke off and
// the last outage before that. Either may be nil.
func endedDuring(ctx context.Context, brokenOff, outage error) error {
	switch {
	case errors.Is(brokenOff, kubeconfig.ErrPlugin):
		return cutShort{errors.Join(ctx.Err(), brokenOff), brokenOff.Error()}
	case outage == nil:
		return cutShort{ctx.Err(), "no answer had come from the API server"}
	}
	return cutShort{ctx.Err(), "the API server's last answer: " + outage.Error()}
}

// WithRemainder is EndedWhile for a list of what was still awaited.
func WithRemainder(err error, heading string, remainder []string) error {
	if len(remainder) == 0 {
		return err
	}
	return EndedWhile(err, heading+": "+strings.Join(remainder, "; "))
}

// EndedWhile adds to the error that ended a wait what was still awaited, which
// takes the place of a context's own words.
func EndedWhile(err error, awaited string) error {
	if errors.Unwrap(err) == nil && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)) {
		return cutShort{err, awaited}
	}
	return fmt.Errorf("%w; %s", err, awaited)
}

// IsOutage tells the errors that a restart of the API server explains.
func IsOutage(err error) bool {
	var status apierrors.APIStatus
	var untrusted *tls.CertificateVerificationError
	var network *net.OpError
	switch {
	case errors.As(err, &status):
		code := status.Status().Code
		return code >= http.StatusInternalServerError || code == http.StatusTooManyRequests
	case errors.As(err, &untrusted):
		return false
	case errors.As(err, &network):
		// A TLS alert means that the server is up and rejects our certificate.
		return network.Op != "remote error"
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || utilnet.IsTimeout(err) ||
		utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err)
}

// Fetch is Retry for a request that returns something.
func Fetch[T any](ctx context.Context, c *Client, request func() (T, error)) (answer T, err error) {
	err = c.Retry(ctx, func() (err error) {
		answer, err = request()
		return err
	})
	return answer, err
}
