package image

import (
	"errors"
	"fmt"
)

// The kinds of failure. Test for them with errors.Is.
var (
	// ErrInvalid is a malformed reference, platform, path or glob.
	ErrInvalid = errors.New("invalid argument")
	// ErrNotFound is an image that a source lacks, at least for the platform.
	ErrNotFound = errors.New("image not found")
	// ErrNoPath is a path that the image lacks, or globs that match nothing.
	ErrNoPath = errors.New("path not found")
	// ErrDenied is a refused login.
	ErrDenied = errors.New("access denied")
	// ErrUnavailable is a registry or runtime that cannot be reached.
	ErrUnavailable = errors.New("source unavailable")
	// ErrCorrupt is content that fails its digest or cannot be parsed.
	ErrCorrupt = errors.New("corrupt image")
	// ErrLimit is an image past one of the limits.
	ErrLimit = errors.New("limit exceeded")
)

// Errorf is fmt.Errorf for an error of one of the kinds above. The kind's own
// text is not added.
func Errorf(kind error, format string, args ...any) error {
	return &kindError{kind: kind, error: fmt.Errorf(format, args...)}
}

type kindError struct {
	error
	kind error
}

func (e *kindError) Unwrap() []error { return []error{e.kind, e.error} }

// These narrow a kind of failure to what is missing on this host.
var (
	// ErrNoRuntime is the ErrUnavailable of a runtime that does not answer.
	ErrNoRuntime = fmt.Errorf("%w", ErrUnavailable)
	// ErrNotHeld is the ErrNotFound of an image that may not be pulled.
	ErrNotHeld = fmt.Errorf("%w", ErrNotFound)
)
