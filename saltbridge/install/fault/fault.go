// Package fault names the ways in which an install or a rollback fails.
package fault

import "fmt"

// Kind is a class of errors. Test for one with errors.Is.
type Kind string

// The kinds.
const (
	// Invalid is a malformed request.
	Invalid Kind = "invalid request"
	// Refused is something in the way that must not be replaced.
	Refused Kind = "refused"
	// Conflict is a destination that somebody else changed.
	Conflict Kind = "conflict"
	// Corrupt is content, a kept copy or a record that is not what it should be.
	Corrupt Kind = "corrupt"
	// Unmounted means that the filesystem which a change was made on is not there.
	Unmounted Kind = "not mounted"
	// NoChange means that the path has no change to take back.
	NoChange Kind = "no change is recorded"
	// NoRelease means that no release has the name.
	NoRelease Kind = "no release of that name is on this host"
	// NoRevision means that a release does not keep the wanted revision.
	NoRevision Kind = "no such revision is kept"
	// OtherRun means that the last change belongs to another run.
	OtherRun Kind = "the last change was not made in this run"
)

func (k Kind) Error() string { return string(k) }

// Errorf returns an error of this kind, whose text is the formatted one alone.
func (k Kind) Errorf(format string, args ...any) error {
	return classified{fmt.Errorf(format, args...), k}
}

type classified struct {
	error
	kind Kind
}

func (c classified) Unwrap() []error { return []error{c.error, c.kind} }
