package image

import "fmt"

// These narrow a kind of failure to what is missing on this host.
var (
	// ErrNoRuntime is the ErrUnavailable of a runtime that does not answer.
	ErrNoRuntime = fmt.Errorf("%w", ErrUnavailable)
	// ErrNotHeld is the ErrNotFound of an image that may not be pulled.
	ErrNotHeld = fmt.Errorf("%w", ErrNotFound)
)
