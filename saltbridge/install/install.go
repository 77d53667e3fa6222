// Package install puts files on the host, all or nothing, and remembers enough
// to notice drift and to take the last change back.
//
// Installer.Plan only inspects. Plan.Apply stages temporaries beside the
// destination; then, under one lock, it checks again, journals, renames and
// syncs. The package knows nothing of where content comes from.
package install

import (
	"context"
	"errors"
	"fmt"
	"io"
)

// The kinds of failure. Test for them with errors.Is.
var (
	// ErrInvalid is a malformed request.
	ErrInvalid = errors.New("invalid request")
	// ErrRefused is something in the way that must not be replaced.
	ErrRefused = errors.New("refused")
	// ErrConflict is a destination that somebody else changed.
	ErrConflict = errors.New("conflict")
	// ErrCorrupt is content, a kept copy or a record that is not what it should be.
	ErrCorrupt = errors.New("corrupt")
)

type failure struct {
	error
	kind error
}

func (f failure) Unwrap() []error { return []error{f.error, f.kind} }

func failf(kind error, format string, args ...any) error {
	return failure{fmt.Errorf(format, args...), kind}
}

// Kind is the type of a directory entry.
type Kind string

// The kinds that can be installed.
const (
	File    Kind = "file"
	Dir     Kind = "directory"
	Symlink Kind = "symlink"
	// special is a device, pipe or socket found on the host.
	special Kind = "special file"
)

// State is all that is managed about one path. Fields that do not apply to
// the kind are zero, so states compare with ==.
type State struct {
	Kind Kind `json:"kind"`
	// SHA256 is hexadecimal.
	SHA256 string `json:"sha256,omitempty"`
	Size   int64  `json:"size,omitempty"`
	Target string `json:"target,omitempty"`
	// Mode holds the Unix permission bits, with setuid, setgid and sticky.
	Mode uint32 `json:"mode,omitempty"`
	UID  int    `json:"uid,omitempty"`
	GID  int    `json:"gid,omitempty"`
	// Capabilities is the attribute security.capability, in hexadecimal.
	Capabilities string `json:"capabilities,omitempty"`
}

func (s *State) is(kind Kind) bool { return s != nil && s.Kind == kind }

func (s *State) equal(other *State) bool {
	return s == other || s != nil && other != nil && *s == *other
}

func (s *State) sameContent(other *State) bool {
	return s != nil && other != nil && s.Kind == other.Kind && s.SHA256 == other.SHA256 && s.Target == other.Target
}

// Origin says where an entry came from. It is only recorded.
type Origin struct {
	Image  string `json:"image,omitempty"`
	Digest string `json:"digest,omitempty"`
	Source string `json:"source,omitempty"`
}

// Entry is one wanted path.
type Entry struct {
	// Path is relative to the destination, which itself is ".".
	Path string
	State
	Origin *Origin
	// Open gives a file's content. It is called only for files that must be
	// written, perhaps twice, and should not wait for the network. An *os.File
	// is trusted to match SHA256, and is copied by the kernel; any other reader
	// is hashed on the way.
	Open func(context.Context) (io.ReadCloser, error)
}

// Request says what a destination should hold.
type Request struct {
	// Destination is absolute. Links in its parents are followed, and missing
	// parents are made. If it ends in a slash, its own link to a directory is
	// followed too.
	Destination string
	// Entries begin with "."; a directory precedes what it holds.
	Entries []Entry
	// Owner is whom the receipts name.
	Owner string
	// OwnerChosen says that the user named Owner. It then never succeeds another.
	OwnerChosen bool
	// Clean removes what Owner installed below Destination and no longer wants,
	// also under a name that held an earlier version.
	Clean bool
	// RunID is recorded with the change, for PlanRollback.
	RunID string
}

// Change is one path's difference. Old is nil for something new, and New is
// nil for something removed.
type Change struct {
	// Path begins with the destination as it was written.
	Path     string
	Old, New *State
	// Origin is that of New, if it is known.
	Origin *Origin
}

// Outcome is what a plan will do, or what it did.
type Outcome struct {
	// Changes are sorted by path. A directory that comes or goes is listed only
	// when no change below it implies that.
	Changes  []Change
	Warnings []string
}
