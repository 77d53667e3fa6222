package op

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"saltbridge/saltbridge/durable"
)

// Code is the stable, machine-readable cause of a failed result.
type Code string

// The codes. Programs match on them, so none is ever renamed.
const (
	BadRequest         Code = "bad_request"
	UnsupportedVersion Code = "unsupported_version"
	UnknownFunction    Code = "unknown_function"
	BadArgument        Code = "bad_argument"
	NotFound           Code = "not_found"
	Denied             Code = "denied"
	Unavailable        Code = "unavailable"
	Corrupt            Code = "corrupt"
	LimitExceeded      Code = "limit_exceeded"
	Conflict           Code = "conflict"
	Refused            Code = "refused"
	ExitStatus         Code = "exit_status"
	Unhealthy          Code = "unhealthy"
	DiskFull           Code = "disk_full"
	Timeout            Code = "timeout"
	Canceled           Code = "canceled"
	Interrupted        Code = "interrupted"
	Internal           Code = "internal"
	Failed             Code = "failed"
)

var (
	// ErrShutdown is the cause of a job's context when the daemon stops.
	ErrShutdown = errors.New("the daemon is stopping")
	// ErrUndone is Recover's word that nothing of the job remains, so that a
	// caller who sends it again starts afresh.
	ErrUndone = errors.New("the job was interrupted and undone")
	// ErrNotStopped marks a failure after which the work may go on, so that a
	// cancel does not report success.
	ErrNotStopped = errors.New("it may still be running")
	// ErrNotYet is Recover's word that it must wait for something, however long
	// that takes. The job stays open, and Recover is called again.
	ErrNotYet = errors.New("the job cannot be settled yet")
	// ErrInterrupted is Recover's word that the outcome cannot be learned.
	ErrInterrupted = &Error{Code: Interrupted, Err: errors.New("the job was interrupted and its outcome is unknown; it was not repeated")}
)

// Error is an error with a code.
type Error struct {
	Code Code
	Err  error
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Errorf is fmt.Errorf with a code.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Err: fmt.Errorf(format, args...)}
}

// CodeOf returns err's own code, or the one that a standard error implies.
func CodeOf(err error) Code {
	var coded *Error
	switch {
	case errors.As(err, &coded):
		return coded.Code
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return DiskFull
	case errors.Is(err, durable.ErrDamaged):
		return Corrupt
	case errors.Is(err, context.DeadlineExceeded):
		return Timeout
	case errors.Is(err, context.Canceled):
		return Canceled
	case errors.Is(err, fs.ErrNotExist):
		return NotFound
	case errors.Is(err, fs.ErrPermission):
		return Denied
	case errors.Is(err, syscall.ECONNREFUSED):
		return Unavailable
	}
	return Failed
}

// DetailsOf returns the data of a refused call: "unknown_argument", by which a
// newer client can tell that the daemon is the one to upgrade.
func DetailsOf(err error) map[string]any {
	var bad *argumentError
	if errors.As(err, &bad) && errors.As(err, new(unknownError)) {
		return map[string]any{"unknown_argument": bad.where}
	}
	return map[string]any{}
}
