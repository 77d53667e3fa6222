package images

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/bundle"
	"saltbridge/saltbridge/image/layout"
	"saltbridge/saltbridge/image/policy"
	"saltbridge/saltbridge/image/signature"
	"saltbridge/saltbridge/image/store"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/pulling"
)

type saveArgs struct {
	Name   string   `arg:"name,required,path" help:"The bundle's absolute path."`
	Images []string `arg:"images,required,image" help:"The images and artifacts, each as NAME[:TAG][@DIGEST]."`
	pulling.ImageArgs
}

func (a *saveArgs) Validate() error {
	if slices.Contains([]string{".gz", ".tgz", ".zst", ".xz", ".bz2", ".zip"}, filepath.Ext(a.Name)) {
		return errors.New(`argument "name": a bundle is a plain tar file, since its layers are compressed already; call it NAME.tar`)
	}
	return nil
}

func (f *Family) saveOperations() []*op.Operation {
	codes := map[error]op.Code{bundle.ErrForeign: op.Conflict}
	maps.Copy(codes, pulling.Codes)
	return []*op.Operation{op.Declare(op.Spec[saveArgs]{
		Info: op.Info{
			Function: "save_images", State: "images_saved", Kind: op.State, Timeout: time.Hour,
			Codes: codes, Redelivers: true,
			Help: "Write images, with their signatures, into one bundle for a site that has no registry.\n\n" +
				"The bundle is a tar file of an OCI layout, with one platform of each image. It is replaced all or nothing, " +
				"and only if an image or signature differs or is damaged. `pull: always` looks for moved tags and new signatures. " +
				"The changes hold, by name, the old and the new digest.",
			Example: "/srv/bundles/upgrade.tar images='[registry.example.com/app:2, registry.example.com/tools:1]'",
			StateExample: `/srv/bundles/upgrade.tar:
  saltbridge.images_saved:
    - images:
      - registry.example.com/app:2
      - registry.example.com/tools:1`,
		},
		Locks: func(args *saveArgs) []string { return []string{"path:" + args.Name} },
		Plan:  f.planSave,
	})}
}

// saving is one call's bundle.
type saving struct {
	file     image.Query
	old      bundle.Contents
	images   []*bundle.Image
	resolved []*store.Image
	// requests holds the first request for each of the images.
	requests []image.Request
	// digests holds what each name is to mean. An image that loses its digest goes by its ID.
	digests map[string]digest.Digest
}

func (f *Family) planSave(ctx context.Context, call *op.Call, args *saveArgs) (*op.Plan, error) {
	file, err := f.Images.RequestForFile(call, &pulling.PullArgs{Platform: args.Platform}, args.Name)
	if err != nil {
		return nil, err
	}
	s := &saving{file: file.Query, digests: map[string]digest.Digest{}}
	if s.old, err = bundle.Inspect(ctx, file.Query); err != nil {
		return nil, err
	}
	for _, reference := range args.Images {
		if err := f.addToBundle(ctx, call, args, s, reference); err != nil {
			return nil, err
		}
	}
	for i, wanted := range s.images {
		if err := f.chooseContent(ctx, s, s.requests[i], wanted); err != nil {
			return nil, fmt.Errorf("cannot save %s: %w", wanted.Names[0], err)
		}
	}
	result := op.Result{Changes: s.changes(), Data: map[string]any{"path": args.Name, "images": s.digests, "signatures": s.signatureCounts()}}
	result.Comment = fmt.Sprintf("%s already holds these %d images.", args.Name, len(s.images))
	plan := &op.Plan{Result: result, AtRisk: result.Changes}
	if len(result.Changes) > 0 {
		plan.Comment = fmt.Sprintf("Would save %d images in %s.", len(s.images), args.Name)
		result.Comment = fmt.Sprintf("Saved %d images in %s.", len(s.images), args.Name)
	}
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		if len(result.Changes) > 0 {
			if err := bundle.Write(ctx, file.Query, s.images); err != nil {
				return op.Result{}, fmt.Errorf("cannot write %s: %w", args.Name, err)
			}
		}
		for _, resolved := range s.resolved {
			if err := resolved.Remember(ctx); err != nil {
				return result, err
			}
		}
		return result, nil
	}
	return plan, nil
}

func (f *Family) addToBundle(ctx context.Context, call *op.Call, args *saveArgs, s *saving, reference string) error {
	request, err := f.Images.Request(call, &args.PullArgs, args.Via, reference)
	if err != nil {
		return err
	}
	resolved, err := f.Images.Resolve(ctx, call, &args.ImageArgs, reference)
	if err != nil {
		return err
	}
	s.resolved = append(s.resolved, resolved)
	names, err := f.namesInBundle(ctx, args, request, resolved)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(s.images, func(other *bundle.Image) bool { return other.Digest == resolved.Digest })
	if i < 0 {
		i, s.images = len(s.images), append(s.images, &bundle.Image{
			Identity: resolved.Identity,
			Open: func(ctx context.Context) (*layout.Portable, error) {
				return f.Images.Runtimes().Export(ctx, request, resolved.Identity)
			},
		})
		s.requests = append(s.requests, request)
	}
	wanted := s.images[i]
	wanted.Pinned = wanted.Pinned || request.Reference.Digest != ""
	for _, name := range names {
		switch other, isTaken := s.digests[name.String()]; {
		case !isTaken:
			s.digests[name.String()], wanted.Names = wanted.Digest, append(wanted.Names, name)
		case other != wanted.Digest:
			return op.Errorf(op.BadArgument, "argument \"images\": %s would name both %s and %s; list it once", name, other, wanted.Digest)
		}
	}
	held := s.old[names[0].String()]
	// Docker's classic store names no layers, and can give only a made-up manifest.
	isHeld := held.Sound && held.Digest == wanted.Digest || wanted.Layers == nil && standsIn(held, wanted)
	if !isHeld || request.Pull == image.PullAlways {
		if err := f.fetchSignatures(ctx, request, resolved); err != nil {
			return fmt.Errorf("cannot get the signatures of %s: %w", request.Reference, err)
		}
	}
	// The old bundle may have signatures that this host has never seen.
	kept, err := f.Images.Signatures().Kept(wanted.Digest)
	wanted.Signatures = signature.Join(s.old.Find(wanted.Digest).Signatures, kept)
	return err
}

// standsIn reports whether the bundle's copy will do for the image, whatever its manifest.
func standsIn(held bundle.Held, wanted *bundle.Image) bool {
	return held.Sound && held.ID == wanted.ID && !wanted.NeedsDigest()
}

// chooseContent settles what the bundle gets, so that the report names no digest that it lacks.
// The old bundle comes first, since this host may have lost a manifest that is signed there.
func (f *Family) chooseContent(ctx context.Context, s *saving, request image.Request, wanted *bundle.Image) error {
	if held := s.old.Find(wanted.Digest); held.Sound {
		wanted.Open = s.openOld(held)
		return nil
	}
	var held bundle.Held
	for _, name := range wanted.Names {
		if old := s.old[name.String()]; standsIn(old, wanted) && len(old.Signatures) >= len(held.Signatures) {
			held = old
		}
	}
	switch {
	case held.Sound && (wanted.Layers == nil || !wanted.HasDigest() || f.Images.Runtimes().LosesDigest(ctx, request, wanted.Identity)):
		wanted.Identity, wanted.Signatures, wanted.Open = held.Identity, held.Signatures, s.openOld(held)
	case !f.Images.Runtimes().LosesDigest(ctx, request, wanted.Identity):
		return nil
	case wanted.NeedsDigest():
		return bundle.LostDigest(wanted.Digest)
	default:
		wanted.Digest = wanted.ID
	}
	for _, name := range wanted.Names {
		s.digests[name.String()] = wanted.ID
	}
	return nil
}

func (s *saving) openOld(held bundle.Held) func(context.Context) (*layout.Portable, error) {
	query := s.file
	query.Reference = query.Reference.Pinned(held.Digest)
	return func(ctx context.Context) (*layout.Portable, error) { return layout.OpenPortable(ctx, query) }
}

// namesInBundle gives an image from a mirror the name that pods know it by, too.
func (f *Family) namesInBundle(ctx context.Context, args *saveArgs, request image.Request, resolved *store.Image) ([]image.Reference, error) {
	name := request.Reference
	if name.Transport != image.Named {
		names, err := f.Images.Signatures().NamesInFile(ctx, request.Query, resolved.Digest)
		if err == nil && len(names) == 0 {
			err = op.Errorf(op.BadArgument, "%s gives its image no name; name it with tag_image, and save that name", name)
		}
		return names, err
	}
	if name.Tag != "" {
		name.Digest = "" // Loading gives every image its digest as well.
	}
	if origins := policy.Origins(args.Mirrors(), name); len(origins) == 1 {
		return []image.Reference{name, origins[0]}, nil
	}
	return []image.Reference{name}, nil
}

// fetchSignatures fails rather than leave out a signature that the image may have.
func (f *Family) fetchSignatures(ctx context.Context, request image.Request, resolved *store.Image) error {
	inRuntime := resolved.From == image.ViaDocker || resolved.From == image.ViaContainerd
	if !resolved.HasDigest() || request.Pull == image.PullNever && request.Reference.Transport == image.Named {
		return nil
	}
	source, err := f.Images.Signatures().Open(ctx, request.Query)
	if err != nil {
		return err
	}
	defer source.Close()
	err = f.Images.Signatures().Import(ctx, source, resolved.Digest, request.Platform)
	if err != nil && inRuntime {
		return fmt.Errorf("%w; pull: never saves the runtime's image with the signatures that this host has", err)
	}
	return err
}

type savedChanges struct {
	Digest     op.Change `json:"digest"`
	Signatures int       `json:"signatures"`
	Mended     bool      `json:"mended"`
}

func (s *saving) changes() map[string]any {
	changes := map[string]any{}
	for name, held := range s.old {
		if s.digests[name] == "" {
			changes[name] = op.ChangesOf(savedChanges{Digest: op.Change{Old: held.Digest}})
		}
	}
	for _, wanted := range s.images {
		for _, name := range wanted.Names {
			var change savedChanges
			switch held, exists := s.old[name.String()]; {
			case !exists:
				change = savedChanges{Digest: op.Change{New: s.digests[name.String()]}, Signatures: len(wanted.Signatures)}
			case !held.Sound && held.Digest == wanted.Digest:
				change.Mended = true
			case held.Digest != wanted.Digest:
				change = savedChanges{Digest: op.Change{Old: held.Digest, New: s.digests[name.String()]}, Signatures: len(wanted.Signatures)}
			case !held.HasAll(wanted.Signatures):
				change.Signatures = len(wanted.Signatures)
			default:
				continue
			}
			changes[name.String()] = op.ChangesOf(change)
		}
	}
	return changes
}

func (s *saving) signatureCounts() map[string]int {
	counts := map[string]int{}
	for _, wanted := range s.images {
		for _, name := range wanted.Names {
			counts[name.String()] = len(wanted.Signatures)
		}
	}
	return counts
}
