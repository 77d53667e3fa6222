package signature

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/layout"
)

// Open returns the source of the signatures for the query's reference. The caller closes it.
func (s *Store) Open(ctx context.Context, query image.Query) (Source, error) {
	if query.Reference.Transport == image.Named {
		return s.Registry.Repository(query)
	}
	query.TempDir = s.TempDir
	opened, err := layout.Open(ctx, query)
	if err != nil {
		return nil, err
	}
	source, err := InLayout(ctx, opened)
	if err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	return source, nil
}

// Verify returns the found image as its signed manifests describe it, if it meets
// every demand. It turns to the registry or file only when what is kept does not do.
func (s *Store) Verify(ctx context.Context, request image.Request, found image.Found, demands []Demand) (*image.Identity, error) {
	check := &check{store: s, request: request, found: found, demands: demands, unmet: demands[0]}
	signed, err := check.fromKept(ctx)
	if signed == nil && err == nil && !check.isOffline() {
		signed, err = check.fromSource(ctx)
	}
	switch {
	case signed != nil:
		return signed, nil
	case err != nil:
		return nil, fmt.Errorf("cannot check the signature of %s: %w", found.Digest, err)
	}
	return nil, check.refusal()
}

// check is one call of Verify.
type check struct {
	store   *Store
	request image.Request
	found   image.Found
	demands []Demand

	// The rest words a refusal.
	unmet       Demand
	sawOthers   bool
	signedOther digest.Digest
}

func (c *check) isOffline() bool {
	return c.request.Pull == image.PullNever && c.request.Reference.Transport == image.Named
}

// root is the digest that the call means.
func (c *check) root() digest.Digest { return cmp.Or(c.request.Reference.Digest, c.found.Digest) }

// goesByID holds where any signed digest will do that leads to the image's ID.
func (c *check) goesByID() bool { return c.found.InRuntime && c.request.Reference.Digest == "" }

func (c *check) fromKept(ctx context.Context) (*image.Identity, error) {
	roots := []digest.Digest{c.root()}
	if c.goesByID() {
		roots = append(roots, c.store.rootsOf(c.found.ID)...)
	}
	for _, root := range roots {
		kept, err := c.store.read(root)
		if err != nil {
			return nil, err
		}
		if !c.isMetBy(kept) {
			continue
		}
		// The source may have the documents that are missing.
		if signed, err := kept.identify(ctx, c.request.Platform, nil); err == nil && c.isFound(signed) {
			return &signed, nil
		}
	}
	return nil, nil
}

func (c *check) fromSource(ctx context.Context) (*image.Identity, error) {
	c.request.Progress(image.Progress{Message: "looking for the signature of " + c.request.Reference.String()})
	source, err := c.store.Open(ctx, c.request.Query)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	if c.found.HasDigest() || !c.goesByID() {
		if signed, err := c.fromRoot(ctx, source, c.root()); signed != nil || err != nil || !c.goesByID() {
			return signed, err
		}
	}
	// The runtime may have lost the digest under which the registry has this image.
	current, err := c.store.Registry.Resolve(ctx, c.request.Query)
	switch {
	case errors.Is(err, image.ErrNotFound), err == nil && c.found.HasDigest() && current.Digest == c.root():
		return nil, nil
	case err != nil:
		return nil, err
	}
	return c.fromRoot(ctx, source, current.Digest)
}

func (c *check) fromRoot(ctx context.Context, source Source, root digest.Digest) (*image.Identity, error) {
	kept, err := c.store.read(root)
	if err != nil {
		return nil, err
	}
	if !c.isMetBy(kept) {
		err = search(ctx, source, root, func(signature Signature) bool {
			c.sawOthers = true
			if slices.ContainsFunc(c.demands, func(demand Demand) bool { return signature.meets(demand, root) }) {
				kept.add(signature)
			}
			return !c.isMetBy(kept)
		})
		if !c.isMetBy(kept) {
			return nil, err
		}
	}
	signed, err := kept.identify(ctx, c.request.Platform, source)
	if err != nil || !c.isFound(signed) {
		return nil, err
	}
	if err := c.store.write(kept, signed.ID); err != nil {
		return nil, err
	}
	return &signed, nil
}

func (c *check) isMetBy(kept *record) bool {
	c.sawOthers = c.sawOthers || len(kept.Signatures) > 0
	for _, demand := range c.demands {
		if !slices.ContainsFunc(kept.Signatures, func(signature Signature) bool { return signature.meets(demand, kept.root) }) {
			c.unmet = demand
			return false
		}
	}
	return true
}

func (c *check) isFound(signed image.Identity) bool {
	if c.found.Is(signed) {
		return true
	}
	c.signedOther = signed.Digest
	return false
}

func (c *check) refusal() error {
	ref := c.request.Reference
	if c.signedOther != "" {
		return image.Errorf(image.ErrSignature, "the signature is for %s, but this host has another image, %s, under that name; "+
			"pull: always takes the registry's", c.signedOther, c.found.Digest)
	}
	problem, remedy := "has no signature", "sign it with cosign"
	if c.sawOthers {
		problem, remedy = "has signatures, but no valid signature", "sign it with that key, or name the key that signed it"
	}
	switch {
	case ref.Transport != image.Named && !c.sawOthers:
		remedy = "the file must hold the signature too, as one from save_images does"
	case c.isOffline():
		remedy = "pull is never, so only the signatures on this host count; load a bundle that has it, or allow a pull"
	case ref.Digest != "":
		remedy += "; if the signature is on an index, name the index's digest and not one platform's"
	case c.request.Pull != image.PullAlways:
		remedy += "; if the tag has moved to a signed image, give pull: always"
	}
	return image.Errorf(image.ErrSignature, "the image %s %s by %s; %s", c.root(), problem, c.unmet.description, remedy)
}
