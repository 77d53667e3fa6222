package runtimes

import (
	"context"
	"fmt"
	"regexp"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/keychain"
)

// Both runtimes pass on a registry's refusal only as text. It picks the error's
// code, and nothing else.
var (
	saysDenied   = regexp.MustCompile(`(?i)unauthorized|forbidden|access denied|denied:|authentication required|authorization failed|no basic auth credentials`)
	saysNotFound = regexp.MustCompile(`(?i)not found|manifest unknown|name unknown|no match(ing manifest)? for|does not match the specified platform`)
	signedQuery  = regexp.MustCompile(`(https?://[^\s"?]*)\?[^\s"]*`)
)

// pullFailure describes a runtime's failed pull. unreadable is why the stored
// login could not be used, if it could not.
func pullFailure(ctx context.Context, runtime image.Via, cause error, login keychain.Login, unreadable error) error {
	if cause == nil {
		return nil
	}
	if ctx.Err() != nil {
		return fmt.Errorf("%s was still pulling: %w", runtime, ctx.Err())
	}
	said := signedQuery.ReplaceAllString(cause.Error(), "$1")
	text := login.Scrub(said)
	switch {
	case saysDenied.MatchString(said) && unreadable != nil:
		return image.Errorf(image.ErrDenied, "access was refused to %s: %s; %v", runtime, text, unreadable)
	case saysDenied.MatchString(said):
		return image.Errorf(image.ErrDenied, "access was refused to %s with %v: %s", runtime, login, text)
	case saysNotFound.MatchString(said):
		return image.Errorf(image.ErrNotFound, "%s cannot find it: %s", runtime, text)
	}
	return image.Errorf(image.ErrUnavailable, "%s cannot pull it: %s", runtime, text)
}
