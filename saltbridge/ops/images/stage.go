package images

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/store"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/pulling"
)

// stageWidth bounds the files or images that are worked on at once.
const stageWidth = 8

type stageArgs struct {
	Name  string       `arg:"name" help:"A label."`
	Files []stagedFile `arg:"files,required" help:"What to fetch. Give each as the later extract will."`
	pulling.ImageArgs
}

type stagedFile struct {
	Image   string           `arg:"image,image" help:"The image."`
	Source  []string         `arg:"source" help:"A file or directory in the image or archive; of several, the first that exists. An image needs it. When unset: all of the archive."`
	Include pulling.GlobList `arg:"include" help:"For a directory: take only what matches one of these globs."`
	Exclude pulling.GlobList `arg:"exclude" help:"For a directory: leave out what matches one of these globs."`
	pulling.ArchiveArgs
}

func (f stagedFile) origin() pulling.Origin {
	return pulling.Origin{Image: f.Image, ArchiveArgs: f.ArchiveArgs}
}

func (f stagedFile) selection() image.Selection {
	return f.origin().Selection(f.Source, f.Include, f.Exclude)
}

// Validate refuses a mistake in any entry before the first download.
func (f *stagedFile) Validate() error {
	if err := f.origin().CheckWith(f.Source); err != nil {
		return err
	}
	if _, err := image.ParseReference(f.Image); err != nil && f.Image != "" {
		return err
	}
	return f.selection().Validate()
}

func (f *Family) stageOperations() []*op.Operation {
	return []*op.Operation{op.Declare(op.Spec[stageArgs]{
		Info: op.Info{
			Function: "stage",
			State:    "staged",
			Kind:     op.State,
			Help: "Fetch files from images and archives into the cache, touching no destination.\n\n" +
				"A later `extract` of the same image or archive, and source, is a local copy, and works with the server gone. " +
				"A local file must stay, unless the `extract` names the pinned reference or the `archive_hash`. " +
				"The data gives each image's digest, and a reference pinned to it, in a dry run too. " +
				"It is also a change when a tag comes to mean an image whose files were staged already.",
			Example: `upgrade files='[{image: "registry.example/calico/ctl:v3.30.3", source: /usr/bin/calicoctl}]'`,
			StateExample: `upgrade:
  saltbridge.staged:
    - files:
      - {image: registry.example/calico/ctl:v3.30.3, source: /usr/bin/calicoctl}
      - {image: registry.example/calico/cni:v3.30.3, source: /opt/cni/bin}`,
			Timeout: 30 * time.Minute,
			Codes:   pulling.Codes,
		},
		Plan: f.planStage,
	})}
}

// staging is one call's files. Its trees keep them in the cache.
type staging struct {
	files  []stagedFile
	images map[pulling.Origin]*store.Image
	trees  []*store.Tree
}

func (f *Family) planStage(ctx context.Context, call *op.Call, args *stageArgs) (*op.Plan, error) {
	cache, err := f.Images.Store()
	if err != nil {
		return nil, err
	}
	s := &staging{files: args.Files, images: map[pulling.Origin]*store.Image{}, trees: make([]*store.Tree, len(args.Files))}
	if err = s.resolve(ctx, func(ctx context.Context, origin pulling.Origin) (*store.Image, error) {
		return f.Images.ResolveOrigin(ctx, call, &args.ImageArgs, origin)
	}); err != nil {
		return nil, err
	}
	err = stageEach(ctx, len(s.files), func(ctx context.Context, i int) (err error) {
		s.trees[i], err = pulling.SelectTree(ctx, s.images[s.files[i].origin()], s.files[i].selection(), "")
		return err
	})
	if err == nil {
		err = s.checkFits(cache.CacheLimit())
	}
	if err != nil {
		s.release()
		return nil, err
	}

	done, changes := s.describe()
	plan := &op.Plan{Result: done, Release: s.release}
	plan.Comment, done.Comment = changes.comment(len(s.files), false), changes.comment(len(s.files), true)
	if len(changes.sources) == 0 {
		plan.Apply = func(ctx context.Context) (op.Result, error) { return done, s.confirm(ctx, cache) }
		return plan, nil
	}
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		if err := stageEach(ctx, len(s.trees), s.fetch); err != nil {
			return op.Result{Data: done.Data}, err
		}
		return done, s.confirm(ctx, cache)
	}
	return plan, nil
}

func stageEach(ctx context.Context, count int, work func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(stageWidth)
	for i := range count {
		group.Go(func() error { return work(ctx, i) })
	}
	return group.Wait()
}

// resolve looks each image up once, so that its files belong together even if
// the tag moves meanwhile.
func (s *staging) resolve(ctx context.Context, resolve func(context.Context, pulling.Origin) (*store.Image, error)) error {
	var origins []pulling.Origin
	for _, file := range s.files {
		if !slices.Contains(origins, file.origin()) {
			origins = append(origins, file.origin())
		}
	}
	images := make([]*store.Image, len(origins))
	if err := stageEach(ctx, len(origins), func(ctx context.Context, i int) (err error) {
		images[i], err = resolve(ctx, origins[i])
		return err
	}); err != nil {
		return err
	}
	for i, origin := range origins {
		s.images[origin] = images[i]
	}
	for _, file := range s.files {
		s.images[file.origin()].Expect(file.selection())
	}
	return nil
}

// fetch leaves packed what has been staged, and installed since.
func (s *staging) fetch(ctx context.Context, i int) error {
	isNew := !s.trees[i].Staged()
	if err := s.trees[i].Fetch(ctx); err != nil || !isNew {
		return err
	}
	return s.trees[i].Unpack(ctx)
}

// confirm keeps the files in the cache, and leads a later extract to them.
func (s *staging) confirm(ctx context.Context, cache *store.Store) error {
	if err := cache.MarkStaged(s.trees); err != nil {
		return err
	}
	for _, resolved := range s.images {
		if err := resolved.Remember(context.WithoutCancel(ctx)); err != nil {
			return err
		}
	}
	return nil
}

func (s *staging) checkFits(limit int64) error {
	sizes := map[string]int64{}
	var total int64
	for _, tree := range s.trees {
		for _, entry := range tree.Entries {
			total += entry.Size - sizes[entry.SHA256]
			sizes[entry.SHA256] = entry.Size
		}
	}
	if total > limit {
		return op.Errorf(op.LimitExceeded, "cannot stage %d bytes in a cache of %d; raise cache_size", total, limit)
	}
	return nil
}

func (s *staging) release() {
	for _, tree := range s.trees {
		if tree != nil {
			tree.Close()
		}
	}
}
