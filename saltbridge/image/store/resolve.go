package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/layout"
)

// Resolve says which image the request means. What a tag means to later
// requests changes only with Image.Remember.
func (s *Store) Resolve(ctx context.Context, request image.Request) (*Image, error) {
	request = s.withDefaults(request)
	if request.Pull == image.PullAlways && request.Reference.Digest != "" {
		request.Pull = image.PullMissing // a digest cannot have moved
	}
	resolved := &Image{Reference: request.Reference, store: s, request: request}
	var entry tableEntry
	var err error
	if request.Reference.Transport == image.Named {
		entry, resolved.remembered, err = s.resolveNamed(ctx, request)
	} else {
		entry, err = s.resolveFile(ctx, request)
	}
	if err == nil {
		entry.Identity, err = s.verified(ctx, request, entry)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot resolve %s: %w", request.Reference, err)
	}
	resolved.Identity, resolved.From, resolved.binding = entry.Identity, entry.From, entry.Binding
	return resolved, nil
}

func (s *Store) withDefaults(request image.Request) image.Request {
	request.Pull, request.Via = cmp.Or(request.Pull, image.PullMissing), cmp.Or(request.Via, image.ViaAuto)
	request.TempDir, request.Sessions = s.cache.Dir, new(sync.Map)
	if request.Progress == nil {
		request.Progress = func(image.Progress) {}
	}
	return request
}

// movesTag reports whether the request may change what a known tag means.
func movesTag(r image.Request) bool { return r.Pull == image.PullAlways || r.Via != image.ViaAuto }

func (s *Store) resolveNamed(ctx context.Context, request image.Request) (entry tableEntry, remembered bool, err error) {
	ref := request.Reference
	var known *tableEntry
	if ref.Digest != "" || request.Pull == image.PullAlways {
		known, _ = s.lookUp(ref, request.Platform) // the source can say it again
	} else if known, err = s.lookUpTag(ctx, request.Query); err != nil {
		return entry, false, err
	}
	if known != nil && request.Pull != image.PullAlways &&
		(request.Via == image.ViaAuto || request.Via == image.ViaRegistry && known.From == image.ViaRegistry) {
		return *known, true, nil
	}
	if known != nil && known.From == image.ViaRegistry {
		request.Known = &known.Identity
	}
	if known != nil && ref.Digest == "" && request.Pull != image.PullAlways {
		entry, err = s.askForKnown(ctx, request, known)
	} else {
		entry, err = s.ask(ctx, request)
	}
	if err != nil {
		return entry, false, err
	}
	if ref.Digest != "" && entry.Digest != ref.Digest {
		return entry, false, image.Errorf(image.ErrCorrupt, "%s gave the image %s, want %s", entry.From, entry.Digest, ref.Digest)
	}
	if known != nil && known.covers(entry) {
		entry.Digest = known.Digest
	}
	// A digest has one meaning, so even a dry run may enter it.
	_, err = s.enter(ctx, ref.Pinned(entry.Digest), request.Platform, entry)
	return entry, false, err
}

// askForKnown asks the one source that via names for the image that the tag
// already means. Only an image that someone has put under the tag in that
// runtime, or the lack of one that never came from a registry, moves the tag.
func (s *Store) askForKnown(ctx context.Context, request image.Request, known *tableEntry) (tableEntry, error) {
	for _, runtime := range s.runtimes(request.Via) {
		held, err := runtime.Resolve(ctx, request.Query)
		outdated := err == nil && known.isLeftover(runtime.name, held)
		if !outdated && !errors.Is(err, image.ErrNotFound) {
			return tableEntry{Identity: held, From: runtime.name}, err
		}
	}
	if !known.HasDigest() {
		return s.ask(ctx, request)
	}
	pinned := request
	pinned.Reference = request.Reference.Pinned(known.Digest)
	entry, err := s.ask(ctx, pinned)
	if err == nil || ctx.Err() != nil {
		return entry, err
	}
	if errors.Is(err, image.ErrNotFound) && known.From != image.ViaRegistry {
		return s.ask(ctx, request)
	}
	// Where Docker cannot pull, an image can be loaded into it only under a tag.
	if request.Via == image.ViaDocker && request.Pull != image.PullNever && s.tagStillMeans(ctx, request.Query, known.Identity) {
		request.Pull = image.PullAlways
		return s.ask(ctx, request)
	}
	return entry, knownAs(err, known.Digest)
}

func (s *Store) tagStillMeans(ctx context.Context, query image.Query, known image.Identity) bool {
	current, err := s.registry().Resolve(ctx, query)
	return err == nil && current.Same(known)
}

// ask consults the sources that the request allows.
func (s *Store) ask(ctx context.Context, request image.Request) (tableEntry, error) {
	runtimes := s.runtimes(request.Via)
	var local failures
	if request.Pull != image.PullAlways {
		for _, runtime := range runtimes {
			identity, err := runtime.Resolve(ctx, request.Query)
			if err == nil || ctx.Err() != nil || request.Via != image.ViaAuto && !errors.Is(err, image.ErrNotFound) {
				return tableEntry{Identity: identity, From: runtime.name}, err
			}
			local.add(runtime.name, err)
		}
	}
	if request.Pull == image.PullNever {
		return tableEntry{}, image.Errorf(image.ErrNotHeld, "it is not on this host, and pull is never%s", local)
	}
	if request.Via == image.ViaAuto || request.Via == image.ViaRegistry || request.DryRun {
		identity, err := s.registry().Resolve(ctx, request.Query)
		if err == nil || !mayPullAfter(ctx, request, err) {
			return tableEntry{Identity: identity, From: image.ViaRegistry}, err
		}
		entry, pulls := pullThrough(ctx, runtimes, request.Query)
		if entry == nil {
			return tableEntry{}, fmt.Errorf("%w%s", err, pulls)
		}
		return *entry, nil
	}
	entry, pulls := pullThrough(ctx, runtimes, request.Query)
	if entry == nil {
		return tableEntry{}, pulls[0].err
	}
	return *entry, nil
}

func mayPullAfter(ctx context.Context, r image.Request, err error) bool {
	return r.Via == image.ViaAuto && r.Pull != image.PullNever && !r.DryRun && image.RuntimeMayDoBetter(ctx, err)
}

// pullThrough has the first runtime that can fetch the image do so.
func pullThrough(ctx context.Context, runtimes []namedRuntime, query image.Query) (*tableEntry, failures) {
	var failed failures
	for _, runtime := range runtimes {
		err := runtime.Pull(ctx, query)
		if err == nil {
			var identity image.Identity
			if identity, err = runtime.Resolve(ctx, query); err == nil {
				return &tableEntry{Identity: identity, From: runtime.name}, nil
			}
		}
		failed.add(runtime.name, err)
	}
	return nil, failed
}

type namedRuntime struct {
	image.Runtime
	name image.Via
}

// runtimes lists those that via allows, in the order they are asked.
func (s *Store) runtimes(via image.Via) []namedRuntime {
	var allowed []namedRuntime
	for _, runtime := range []namedRuntime{{s.sources.Docker, image.ViaDocker}, {s.sources.Containerd, image.ViaContainerd}} {
		switch {
		case runtime.Runtime == nil && via == runtime.name:
			allowed = append(allowed, namedRuntime{absent(via), via})
		case runtime.Runtime != nil && (via == image.ViaAuto || via == runtime.name):
			allowed = append(allowed, runtime)
		}
	}
	return allowed
}

func (s *Store) registry() image.Source {
	if s.sources.Registry == nil {
		return absent(image.ViaRegistry)
	}
	return s.sources.Registry
}

// absent stands for a source that the store was not given.
type absent image.Via

func (a absent) Pull(context.Context, image.Query) error {
	return image.Errorf(image.ErrUnavailable, "no %s is configured", image.Via(a))
}

func (a absent) Resolve(ctx context.Context, query image.Query) (image.Identity, error) {
	return image.Identity{}, a.Pull(ctx, query)
}

func (a absent) Open(ctx context.Context, query image.Query, _ image.Identity) (*image.Content, error) {
	return nil, a.Pull(ctx, query)
}

// failures say why each of several sources did not help.
type failures []failure

type failure struct {
	source image.Via
	err    error
}

func (f *failures) add(source image.Via, err error) { *f = append(*f, failure{source, err}) }

// String is a parenthesis to end a sentence with.
func (f failures) String() string {
	if len(f) == 0 {
		return ""
	}
	var parts []string
	for _, failure := range f {
		parts = append(parts, fmt.Sprintf("%s: %v", failure.source, failure.err))
	}
	return " (" + strings.Join(parts, "; ") + ")"
}

// resolveFile believes the table until the layout's index or the archive changes.
func (s *Store) resolveFile(ctx context.Context, request image.Request) (tableEntry, error) {
	ref := request.Reference
	known, _ := s.lookUp(ref, request.Platform) // the file can say it again
	if known != nil && ref.Digest != "" {
		return *known, nil
	}
	stamp, err := layout.Stamp(ref)
	if err != nil {
		return tableEntry{}, err
	}
	if known != nil && known.Stamp == stamp && request.Pull != image.PullAlways {
		return *known, nil
	}
	identity, err := layout.SourceOf(ref).Resolve(ctx, request.Query)
	if err != nil {
		return tableEntry{}, err
	}
	return s.enter(ctx, ref, request.Platform, tableEntry{Identity: identity, From: image.Via(ref.Transport), Stamp: stamp})
}
