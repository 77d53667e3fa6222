package ops

import (
	"context"
	"path/filepath"
	"sync"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/runtimes"
	"saltbridge/saltbridge/op"
)

// imageCodes is Info.Codes for operations that read an image.
var imageCodes = map[error]op.Code{
	image.ErrInvalid:     op.BadArgument,
	image.ErrNotFound:    op.NotFound,
	image.ErrNoPath:      op.NotFound,
	image.ErrDenied:      op.Denied,
	image.ErrUnavailable: op.Unavailable,
	image.ErrCorrupt:     op.Corrupt,
	image.ErrLimit:       op.LimitExceeded,
}

// PullArgs is what all operations on an image share.
type PullArgs struct {
	Pull     string `arg:"pull" default:"missing" enum:"missing=IfNotPresent|always|never" help:"When to ask the network: for an image never seen before, on every call, or never."`
	Platform string `arg:"platform" help:"The image's platform, as in linux/arm64. When unset: this host's."`
	AuthArgs
}

// ImageArgs is embedded by operations that read files from an image.
type ImageArgs struct {
	PullArgs
	Via string `arg:"via" default:"auto" enum:"auto|registry|docker|containerd" help:"Where the image is read. With auto, what is already on this host comes before the registry."`
}

// PlaceArgs is embedded by operations that need an image in a runtime.
type PlaceArgs struct {
	RuntimeArgs
	PullArgs
	Via string `arg:"via" default:"auto" enum:"auto|registry|docker|containerd" help:"With registry, saltbridge downloads the image for the runtime, and fails if it cannot. With docker or containerd, that is the runtime, and an image that someone has put under the tag there becomes what the tag means."`
}

// chooseRuntime returns the runtime that the arguments mean, once it has answered.
func (h *Host) chooseRuntime(ctx context.Context, args *PlaceArgs) (runtimes.Runtime, error) {
	named, err := args.namedRuntime()
	if err != nil {
		return nil, err
	}
	return h.runtimes().Choose(ctx, named)
}

// namedRuntime is image.ViaAuto when the arguments name none.
func (a *PlaceArgs) namedRuntime() (image.Via, error) {
	named, via := image.Via(a.Runtime), image.Via(a.Via)
	if via != image.ViaDocker && via != image.ViaContainerd {
		return named, nil
	}
	if named != image.ViaAuto && named != via {
		return "", op.Errorf(op.BadArgument, "via is %s and runtime is %s; give one of them, or the same for both", via, named)
	}
	return via, nil
}

// imageQuery is what a source is asked about the reference.
func (a *PullArgs) imageQuery(call *op.Call, reference string) (image.Query, error) {
	ref, err := image.ParseReference(reference)
	if err != nil {
		return image.Query{}, err
	}
	platform, err := image.ParsePlatform(a.Platform)
	if err != nil {
		return image.Query{}, err
	}
	progress := func(p image.Progress) {
		report := op.Progress{Message: p.Message, Done: p.Done, Total: p.Total}
		if p.Done > 0 || p.Total > 0 {
			report.Unit = "bytes"
		}
		call.Progress(report)
	}
	return image.Query{Reference: ref, Platform: platform, Auth: a.imageAuth(), Progress: progress, Warn: call.Warn, DryRun: call.Test}, nil
}

// resolveImage says which image the reference means under these arguments.
func (h *Host) resolveImage(ctx context.Context, call *op.Call, args *ImageArgs, reference string) (*image.Image, error) {
	query, err := args.imageQuery(call, reference)
	if err != nil {
		return nil, err
	}
	store, err := h.imageStore()
	if err != nil {
		return nil, err
	}
	return store.Resolve(ctx, image.Request{Query: query, Pull: image.Pull(args.Pull), Via: image.Via(args.Via)})
}

func (h *Host) imageDir() string { return filepath.Join(h.Config.StateDir, "images") }

type lazyImageStore struct {
	mutex sync.Mutex
	store *image.Store
}

// imageStore opens the store on first use. A failure is not kept, since its
// cause may be a full disk.
func (h *Host) imageStore() (*image.Store, error) {
	h.images.mutex.Lock()
	defer h.images.mutex.Unlock()
	if h.images.store != nil {
		return h.images.store, h.images.store.Prepare()
	}
	var err error
	h.images.store, err = image.Open(image.Options{
		Dir:        h.imageDir(),
		CacheLimit: int64(h.Config.CacheSize),
		Sources:    h.runtimes().Sources(),
		Log:        h.Log,
	})
	return h.images.store, err
}
