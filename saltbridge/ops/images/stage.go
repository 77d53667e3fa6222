package images

import (
	"context"
	"fmt"
	"slices"
	"strings"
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
	Image   string           `arg:"image,required,image" help:"The image."`
	Source  []string         `arg:"source,required" help:"A file or directory in the image; of several, the first that exists."`
	Include pulling.GlobList `arg:"include" help:"For a directory: take only what matches one of these globs."`
	Exclude pulling.GlobList `arg:"exclude" help:"For a directory: leave out what matches one of these globs."`
}

func (f stagedFile) selection() image.Selection {
	return pulling.SelectionOf(f.Source, f.Include, f.Exclude)
}

// Validate refuses a mistake in any entry before the first download.
func (f *stagedFile) Validate() error {
	if _, err := image.ParseReference(f.Image); err != nil {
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
			Help: "Fetch files from images into the cache, touching no destination.\n\n" +
				"A later `extract` of the same image and source is a local copy, and works with the registry gone. " +
				"A layout or archive must stay, unless the `extract` names the pinned reference. " +
				"The data gives each image's digest, and a reference pinned to it, in a dry run too.",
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
	images map[string]*store.Image
	trees  []*store.Tree
}

func (f *Family) planStage(ctx context.Context, call *op.Call, args *stageArgs) (*op.Plan, error) {
	cache, err := f.Images.Store()
	if err != nil {
		return nil, err
	}
	s := &staging{files: args.Files, images: map[string]*store.Image{}, trees: make([]*store.Tree, len(args.Files))}
	if err = s.resolve(ctx, func(ctx context.Context, reference string) (*store.Image, error) {
		return f.Images.Resolve(ctx, call, &args.ImageArgs, reference)
	}); err != nil {
		return nil, err
	}
	err = stageEach(ctx, len(s.files), func(ctx context.Context, i int) (err error) {
		s.trees[i], err = pulling.SelectTree(ctx, s.images[s.files[i].Image], s.files[i].selection(), "")
		return err
	})
	if err == nil {
		err = s.checkFits(cache.CacheLimit())
	}
	if err != nil {
		s.release()
		return nil, err
	}

	plan := &op.Plan{Result: s.describe(), Release: s.release}
	if len(plan.Changes) == 0 {
		plan.Comment = fmt.Sprintf("All %d sources are already staged.", len(s.files))
		plan.Apply = func(ctx context.Context) (op.Result, error) { return plan.Result, s.confirm(ctx, cache) }
		return plan, nil
	}
	done := plan.Result
	done.Comment = fmt.Sprintf("Staged %d of %d sources.", len(plan.Changes), len(s.files))
	plan.Comment = fmt.Sprintf("Would stage %d of %d sources.", len(plan.Changes), len(s.files))
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		if err := stageEach(ctx, len(s.trees), func(ctx context.Context, i int) error { return s.trees[i].Fetch(ctx) }); err != nil {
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
func (s *staging) resolve(ctx context.Context, resolve func(context.Context, string) (*store.Image, error)) error {
	var references []string
	for _, file := range s.files {
		if !slices.Contains(references, file.Image) {
			references = append(references, file.Image)
		}
	}
	images := make([]*store.Image, len(references))
	if err := stageEach(ctx, len(references), func(ctx context.Context, i int) (err error) {
		images[i], err = resolve(ctx, references[i])
		return err
	}); err != nil {
		return err
	}
	for i, reference := range references {
		s.images[reference] = images[i]
	}
	for _, file := range s.files {
		s.images[file.Image].Expect(file.selection())
	}
	return nil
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

func (s *staging) describe() op.Result {
	result := op.Result{Changes: map[string]any{}}
	images := map[string]any{}
	for reference, resolved := range s.images {
		images[reference] = map[string]any{"digest": resolved.Digest, "pinned": resolved.Pinned().String()}
	}
	var files []map[string]any
	for i, tree := range s.trees {
		file := s.files[i]
		count, bytes := tree.Totals()
		summary := map[string]any{"image": file.Image, "digest": s.images[file.Image].Digest, "source": tree.Source, "files": count,
			"bytes": bytes}
		if !tree.IsDir() {
			summary["sha256"] = tree.Entries[0].SHA256
		}
		files = append(files, summary)
		result.Warnings = append(result.Warnings, tree.Warnings...)
		if !tree.Staged() {
			result.Changes[file.label(tree.Source)] = op.Change{New: summary}
		}
	}
	result.Data = map[string]any{"images": images, "files": files}
	return result
}

func (f stagedFile) label(source string) string {
	words := append([]string{f.Image, source}, f.Include...)
	for _, glob := range f.Exclude {
		words = append(words, "!"+glob)
	}
	return strings.Join(words, " ")
}

func (s *staging) release() {
	for _, tree := range s.trees {
		if tree != nil {
			tree.Close()
		}
	}
}
