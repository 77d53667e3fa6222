// Package signature finds what cosign has attached to an image, keeps it on this
// host, and checks it against public keys. It needs no transparency log.
//
// Only signatures are kept, never a verdict: every call checks them again,
// against the keys as they are then.
package signature

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	sigstore "github.com/sigstore/sigstore/pkg/signature"
	"github.com/sigstore/sigstore/pkg/signature/dsse"
	"github.com/sigstore/sigstore/pkg/signature/payload"

	"saltbridge/saltbridge/image"
)

const (
	// In the old format, a layer is a payload, and its signature is an annotation.
	payloadType         = "application/vnd.dev.cosign.simplesigning.v1+json"
	signatureAnnotation = "dev.cosignproject.cosign/signature"
	oldArtifactType     = "application/vnd.dev.cosign.artifact.sig.v1+json"

	// In cosign 3's, a layer is a Sigstore bundle with a signed in-toto statement.
	bundleTypePrefix    = "application/vnd.dev.sigstore.bundle"
	statementType       = "application/vnd.in-toto+json"
	predicateAnnotation = "dev.sigstore.bundle.predicateType"
	signPredicate       = "https://sigstore.dev/cosign/sign/v1"

	// subjectAnnotation says, in a layout's index, which image a signature is for.
	subjectAnnotation = "io.saltbridge.signature.subject"

	// A signature has about a kilobyte. What is past these limits is something else.
	maxSignatureBytes = 1 << 20
	maxLayers         = 256
)

// Signature is a manifest that cosign wrote, with its blobs, byte for byte.
type Signature struct {
	Manifest []byte                   `json:"manifest"`
	Blobs    map[digest.Digest][]byte `json:"blobs"`
}

// Entry is how a layout's index lists the signature.
func (s Signature) Entry(subject digest.Digest) ocispec.Descriptor {
	manifest := s.parsed()
	entry := ocispec.Descriptor{
		MediaType: manifest.MediaType, Digest: digest.FromBytes(s.Manifest), Size: int64(len(s.Manifest)),
		ArtifactType: oldArtifactType, Annotations: map[string]string{subjectAnnotation: subject.String()},
	}
	if entry.MediaType == "" {
		entry.MediaType = ocispec.MediaTypeImageManifest
	}
	if i := slices.IndexFunc(manifest.Layers, isBundle); i >= 0 {
		entry.ArtifactType = manifest.Layers[i].MediaType
	}
	return entry
}

// parsed has no layers for what is no manifest.
func (s Signature) parsed() (manifest ocispec.Manifest) {
	if json.Unmarshal(s.Manifest, &manifest) != nil {
		return ocispec.Manifest{}
	}
	return manifest
}

func (s Signature) isDamaged() bool {
	manifest := s.parsed()
	return slices.ContainsFunc(append(manifest.Layers, manifest.Config), func(blob ocispec.Descriptor) bool {
		return blob.Digest.Validate() != nil || blob.Digest.Algorithm().FromBytes(s.Blobs[blob.Digest]) != blob.Digest
	})
}

// isFor reports whether the signature claims to be about the digest. Nobody has
// vouched for that claim.
func (s Signature) isFor(subject digest.Digest) bool {
	manifest := s.parsed()
	if manifest.Subject != nil {
		return manifest.Subject.Digest == subject
	}
	return slices.ContainsFunc(manifest.Layers, func(layer ocispec.Descriptor) bool {
		return isBundle(layer) || bytes.Contains(s.Blobs[layer.Digest], []byte(subject))
	})
}

func isBundle(layer ocispec.Descriptor) bool {
	return strings.HasPrefix(layer.MediaType, bundleTypePrefix)
}

// isAttestation only saves downloads: an annotation is not signed.
func isAttestation(annotations map[string]string) bool {
	predicate := annotations[predicateAnnotation]
	return predicate != "" && predicate != signPredicate
}

// download returns nil for a manifest that is no signature.
func download(ctx context.Context, data []byte, fetch image.FetchFunc) (*Signature, error) {
	found := &Signature{Manifest: data, Blobs: map[digest.Digest][]byte{}}
	manifest := found.parsed()
	isSigned := func(layer ocispec.Descriptor) bool { return layer.MediaType == payloadType || isBundle(layer) }
	if isAttestation(manifest.Annotations) || !slices.ContainsFunc(manifest.Layers, isSigned) || len(manifest.Layers) > maxLayers {
		return nil, nil
	}
	room := int64(maxSignatureBytes - len(data))
	for _, blob := range append(manifest.Layers, manifest.Config) {
		if found.Blobs[blob.Digest] != nil {
			continue
		}
		if room -= blob.Size; room < 0 || blob.Size < 0 || blob.Digest.Validate() != nil {
			return nil, nil
		}
		content, err := fetch(ctx, blob, false)
		if err != nil {
			return nil, err
		}
		if int64(len(content)) != blob.Size || blob.Digest.Algorithm().FromBytes(content) != blob.Digest {
			return nil, image.Errorf(image.ErrCorrupt, "the signature's part %s is damaged", blob.Digest)
		}
		found.Blobs[blob.Digest] = content
	}
	return found, nil
}

// meets reports whether one of the demand's keys has signed that very digest.
func (s Signature) meets(demand Demand, subject digest.Digest) bool {
	for _, layer := range s.parsed().Layers {
		for _, key := range demand.verifiers {
			content := s.Blobs[layer.Digest]
			if layer.MediaType == payloadType && payloadSigns(content, layer.Annotations[signatureAnnotation], key, subject) ||
				isBundle(layer) && bundleSigns(content, key, subject) {
				return true
			}
		}
	}
	return false
}

func payloadSigns(content []byte, encoded string, key sigstore.Verifier, subject digest.Digest) bool {
	raw, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || key.VerifySignature(bytes.NewReader(raw), bytes.NewReader(content)) != nil {
		return false
	}
	var signed payload.SimpleContainerImage
	return json.Unmarshal(content, &signed) == nil && signed.Critical.Type == payload.CosignSignatureType &&
		signed.Critical.Image.DockerManifestDigest == subject.String()
}

func bundleSigns(content []byte, key sigstore.Verifier, subject digest.Digest) bool {
	var bundle struct {
		Envelope json.RawMessage `json:"dsseEnvelope"`
	}
	if json.Unmarshal(content, &bundle) != nil {
		return false
	}
	var signed []byte
	envelope := dsse.WrapVerifier(key, dsse.WithExpectedPayloadType(statementType), dsse.WithDecodedPayload(&signed))
	if envelope.VerifySignature(bytes.NewReader(bundle.Envelope), nil) != nil {
		return false
	}
	type about struct {
		Digest map[digest.Algorithm]string `json:"digest"`
	}
	var statement struct {
		PredicateType string  `json:"predicateType"`
		Subject       []about `json:"subject"`
	}
	return json.Unmarshal(signed, &statement) == nil && statement.PredicateType == signPredicate &&
		slices.ContainsFunc(statement.Subject, func(a about) bool { return a.Digest[subject.Algorithm()] == subject.Encoded() })
}
