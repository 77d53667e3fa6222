package files

import (
	"context"
	"time"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/installing"
	"saltbridge/saltbridge/ops/pulling"
)

type extractArgs struct {
	Name       installing.Destination `arg:"name,required,path" help:"The destination: the file itself, or the directory that receives a directory's contents. With a slash at its end it is always a directory, and one file keeps its name there."`
	Image      string                 `arg:"image,image" help:"The image or OCI artifact: a name, oci:PATH[:TAG], oci-archive:PATH[:TAG] or docker-archive:PATH. Give this or archive."`
	Source     []string               `arg:"source" help:"The file or directory in the image or archive. Of several, the first that exists is taken. An image needs it. When unset: all of the archive."`
	Include    pulling.GlobList       `arg:"include" help:"Of a directory, take only what these globs match."`
	Exclude    pulling.GlobList       `arg:"exclude" help:"Of a directory, leave out what these globs match."`
	SourceHash installing.SourceHash  `arg:"source_hash" help:"The SHA-256 that the source must have. On a mismatch nothing is installed."`
	Copy       bool                   `arg:"copy" help:"Copy a large program that could be moved, so that it stays unpacked in the cache for another install."`
	installing.Args
	pulling.ImageArgs
	pulling.ArchiveArgs
}

func (a *extractArgs) origin() pulling.Origin {
	return pulling.Origin{Image: a.Image, ArchiveArgs: a.ArchiveArgs}
}

func (a *extractArgs) Validate() error { return a.origin().CheckWith(a.Source) }

func (f *Family) extractOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[extractArgs]{
		Info: op.Info{
			Function: "extract", State: "extracted", Kind: op.State, Timeout: 15 * time.Minute,
			Codes: installing.Codes, Redelivers: true,
			Help: `Install a file, or a directory's contents, from a container image or an archive.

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
		Locks:   func(args *extractArgs) []string { return installing.Locks(args.Name.Path()) },
		Plan:    f.planExtract,
		Recover: f.Installer.Recover,
	})}
}

func (f *Family) planExtract(ctx context.Context, call *op.Call, args *extractArgs) (*op.Plan, error) {
	style, err := args.Style(ctx, call)
	if err != nil {
		return nil, err
	}
	from, err := f.Images.ResolveOrigin(ctx, call, &args.ImageArgs, args.origin())
	if err != nil {
		return nil, err
	}
	tree, err := pulling.SelectTree(ctx, from, args.origin().Selection(args.Source, args.Include, args.Exclude), args.Name.Path())
	if err != nil {
		return nil, err
	}
	set, err := installing.SetOf(from, tree, style, args.SourceHash)
	if err != nil {
		return nil, err
	}
	if args.Copy {
		set.OfferNothing()
	}
	request := args.Request(call, args.Name)
	request.Entries = args.Name.Entries(set.Entries, style)
	data := map[string]any{"image": set.Origin.Image, "digest": set.Origin.Digest, "source": set.Origin.Source}
	report := installing.NewReport(args.Name, " from "+args.origin().String(), data, style)
	return f.Installer.Plan(ctx, call, request, installing.Sets{set}, report)
}
