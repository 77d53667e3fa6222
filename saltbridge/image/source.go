package image

import (
	"archive/tar"
	"context"
	"io"
	"sync"
)

// Via names a source.
type Via string

// The sources that a request may name.
const (
	ViaAuto       Via = "auto"
	ViaRegistry   Via = "registry"
	ViaDocker     Via = "docker"
	ViaContainerd Via = "containerd"
)

// Sources are the places where Named images are found. A nil one is skipped.
type Sources struct {
	Registry           Source
	Docker, Containerd Runtime
}

// Source finds and reads images. Its errors are of the kinds ErrNotFound (no
// such image, or not for this platform), ErrUnavailable, ErrDenied and
// ErrCorrupt where one applies: the store decides by them where to look next.
type Source interface {
	// Resolve says what the reference means at this source now. A runtime
	// looks only at what it holds.
	Resolve(ctx context.Context, query Query) (Identity, error)
	// Open gives the content of exactly that image, whatever the query's tag
	// means by now. The identity may come from another source.
	Open(ctx context.Context, query Query, identity Identity) (*Content, error)
}

// Runtime is a source on this host that can fetch images for itself.
type Runtime interface {
	Source
	// Pull returns once the runtime holds the image. Dry runs never call it.
	Pull(ctx context.Context, query Query) error
}

// Query is what a source is asked.
type Query struct {
	Reference Reference
	Platform  Platform
	Auth      Auth
	// Progress may be nil in a Request; a source always gets one. It is called
	// often and from any goroutine.
	Progress func(Progress)
	// Warn, if set, hears of trouble that the source got around.
	Warn func(string)
	// Known, if set, is what the host has under the reference. A registry whose
	// tag has that digest gives it back, and reads no manifest.
	Known *Identity
	// Verify, if set, must pass before the image is used, or put into a runtime.
	Verify VerifyFunc
	// DryRun forbids pulling into a runtime, and changing what a tag means.
	DryRun bool
	// TempDir holds unnamed files as large as an image. The store sets it for a Request.
	TempDir string
	// Sessions, if set, is where a source keeps its connections and tokens from
	// one use of the query to the next. It must not outlive the call.
	Sessions *sync.Map
}

// Progress is one report. Done and Total count bytes; Total may be zero.
type Progress struct {
	Message     string
	Done, Total int64
}

// Content is an open image: either Layers and OpenLayer, or Merged.
type Content struct {
	// Layers are bottom first.
	Layers []Layer
	// OpenLayer gives the stream as stored. The store checks its size and
	// digest; resuming a broken download is the source's job.
	OpenLayer func(ctx context.Context, layer Layer) (io.ReadCloser, error)
	// ReadLayer, if set, takes the place of OpenLayer for the only layer. It may
	// call read again after an ErrCorrupt.
	ReadLayer func(ctx context.Context, read func(stored io.Reader) error) error
	// Reject, if set, is told that the layer last opened was corrupt. It reports
	// whether to open it again, since another server may have a sound copy.
	Reject func(layer Layer, cause error) bool
	// Remote makes the store keep each layer that it reads.
	Remote bool

	// Merged is a runtime's own view of the image. It is trusted.
	Merged Filesystem

	// Close, if set, frees what Open made. It must work after ctx has ended.
	Close func() error
}

// Filesystem is an image with its layers already applied. Paths are absolute
// and clean, and all but their last element are known to be directories. One
// goroutine uses it at a time.
type Filesystem interface {
	// Lstat needs to fill in only Typeflag and, for a symlink, Linkname. A
	// missing path is fs.ErrNotExist.
	Lstat(ctx context.Context, path string) (*tar.Header, error)
	// Walk visits path and all below it, parents first, following no link.
	// Name is the absolute path in the image, as is the Linkname of a hard
	// link, which names an entry visited earlier. Capabilities are in
	// PAXRecords[CapabilityRecord]. content is read only for regular files.
	Walk(ctx context.Context, path string, visit func(header *tar.Header, content io.Reader) error) error
}

// CapabilityRecord is the tar record that holds a file's capabilities.
const CapabilityRecord = "SCHILY.xattr.security.capability"
