package ops

import (
	"context"
	"time"

	"saltbridge/saltbridge/op"
)

type extractArgs struct {
	Name       destination `arg:"name,required,path" help:"The destination: the file itself, or the directory that receives a directory's contents. With a slash at its end it is always a directory, and one file keeps its name there."`
	Image      string      `arg:"image,required,image" help:"The image: a name, oci:PATH[:TAG] or docker-archive:PATH."`
	Source     []string    `arg:"source,required" help:"The file or directory in the image. Of several, the first that exists is taken."`
	Include    globList    `arg:"include" help:"Of a directory, take only what these globs match."`
	Exclude    globList    `arg:"exclude" help:"Of a directory, leave out what these globs match."`
	SourceHash sourceHash  `arg:"source_hash" help:"The SHA-256 that the source must have. On a mismatch nothing is installed."`
	FileArgs
	ImageArgs
}

func extractOps(h *Host) []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[extractArgs]{
		Info: op.Info{
			Function: "extract", State: "extracted", Kind: op.State, Timeout: 15 * time.Minute,
			Codes: installCodes, Redelivers: true,
			Help: `Install a file, or a directory's contents, from a container image.

It returns once every file is verified, synced and in place with its mode and
owner; after a failure the destination is as it was. No container is started.
A running program can be replaced, and missing parent directories are made.

The changes list each file with its old and new sha256, mode, user and group,
and the image's digest. A new image with the same bytes is no change.`,
			Example: "/usr/bin/calicoctl image=calico/ctl:v3.1.3 source=/calicoctl mode=0751",
			StateExample: `/usr/bin/calicoctl:
  saltbridge.extracted:
    - image: calico/ctl:v3.1.3
    - source: [/usr/bin/calicoctl, /calicoctl]
    - mode: '0751'`,
		},
		Locks:   func(args *extractArgs) []string { return destinationLocks(args.Name.path()) },
		Plan:    h.planExtract,
		Recover: h.recoverInstall,
	})}
}

func (h *Host) planExtract(ctx context.Context, call *op.Call, args *extractArgs) (*op.Plan, error) {
	style, err := args.style(ctx, call)
	if err != nil {
		return nil, err
	}
	from, err := h.resolveImage(ctx, call, &args.ImageArgs, args.Image)
	if err != nil {
		return nil, err
	}
	tree, err := selectTree(ctx, from, selectionOf(args.Source, args.Include, args.Exclude), args.Name.path())
	if err != nil {
		return nil, err
	}
	set, err := imageFiles(from, tree, style, args.SourceHash)
	if err != nil {
		return nil, err
	}
	request := args.request(call, args.Name)
	request.Entries = args.Name.hold(set.entries, style)
	data := map[string]any{"image": set.origin.Image, "digest": set.origin.Digest, "source": set.origin.Source}
	return h.planInstall(ctx, call, request, fileSets{set}, installReport(args.Name, " from "+args.Image, data, style))
}
