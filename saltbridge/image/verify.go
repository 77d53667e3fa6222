package image

import (
	"context"
	"errors"
)

// ErrSignature is an image that lacks a signature which is demanded of it.
var ErrSignature = errors.New("no valid signature")

// VerifyFunc checks the signature of the image that a query has led to. It
// returns the image as its signed manifests describe it, which is what the
// caller must use; or nil, if no signature is demanded of that image.
type VerifyFunc func(ctx context.Context, found Found) (*Identity, error)

// Found is an image whose signature is in question.
type Found struct {
	Identity
	// InRuntime says that a runtime gives the content. A runtime checks layers
	// against the ID, and may know the image under another digest, or none.
	InRuntime bool
	// Names are those that the image's file records. They are looked up when nil.
	Names []Reference
}

// Is reports whether an image in a runtime has the content of the signed one.
// Unlike Same, it takes nobody's word for a digest.
func (i Identity) Is(signed Identity) bool {
	// An ID may be the digest; see Same.
	return i.ID == signed.ID || !i.HasDigest() && i.ID == signed.Digest
}
