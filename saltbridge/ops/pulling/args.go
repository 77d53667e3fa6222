package pulling

import (
	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/runtimes"
	"saltbridge/saltbridge/op"
)

// Codes is Info.Codes for operations that read an image.
var Codes = map[error]op.Code{
	image.ErrInvalid:      op.BadArgument,
	image.ErrNotFound:     op.NotFound,
	image.ErrNoPath:       op.NotFound,
	image.ErrDenied:       op.Denied,
	image.ErrUnavailable:  op.Unavailable,
	image.ErrCorrupt:      op.Corrupt,
	image.ErrSignature:    op.Refused,
	runtimes.ErrCannotPin: op.Refused,
	runtimes.ErrInUse:     op.Conflict,
	image.ErrLimit:        op.LimitExceeded,
}

// PullArgs is what all operations on an image share.
type PullArgs struct {
	Pull     string `arg:"pull" default:"missing" enum:"missing=IfNotPresent|always|never" help:"When to ask the network: for an image never seen before, on every call, or never."`
	Platform string `arg:"platform" help:"The image's platform, as in linux/arm64. When unset: this host's."`
	AuthArgs
	VerifyArgs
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

// Query is what a source is asked about the reference. It checks no signature,
// so an image that is to be used needs Images.Request.
func (a *PullArgs) Query(call *op.Call, reference string) (image.Query, error) {
	ref, err := image.ParseReference(reference)
	if err != nil {
		return image.Query{}, err
	}
	return a.queryFor(call, ref)
}

func (a *PullArgs) queryFor(call *op.Call, ref image.Reference) (image.Query, error) {
	platform, err := image.ParsePlatform(a.Platform)
	if err != nil {
		return image.Query{}, err
	}
	return image.Query{Reference: ref, Platform: platform, Auth: a.imageAuth(), Progress: progressOf(call), Warn: call.Warn,
		DryRun: call.Test}, nil
}

func progressOf(call *op.Call) func(image.Progress) {
	return func(p image.Progress) {
		report := op.Progress{Message: p.Message, Done: p.Done, Total: p.Total}
		if p.Done > 0 || p.Total > 0 {
			report.Unit = "bytes"
		}
		call.Progress(report)
	}
}

// RuntimeArgs is embedded by operations that work in Docker or containerd.
type RuntimeArgs struct {
	Runtime string `arg:"runtime" default:"auto" enum:"auto|docker|containerd" help:"The container runtime. With auto: the daemon's setting, else containerd if it runs pods, else Docker if it answers, else containerd. For pull, the kubelet's comes after the daemon's setting."`
}
