package image

import (
	"context"
	"errors"
)

// Pull says when the network is asked.
type Pull string

// The pull policies.
const (
	PullMissing Pull = "missing"
	PullAlways  Pull = "always"
	PullNever   Pull = "never"
)

// Request says which image is wanted, and where it may come from.
type Request struct {
	Query
	Pull Pull
	Via  Via
}

// RuntimeMayDoBetter reports whether a runtime, with its own mirrors, proxy and
// logins, may get an image where saltbridge's request failed with err.
func RuntimeMayDoBetter(ctx context.Context, err error) bool {
	return ctx.Err() == nil && (errors.Is(err, ErrUnavailable) || errors.Is(err, ErrDenied))
}
