package signature

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/registry"
	"saltbridge/saltbridge/statedir"
)

const (
	recordFormat = 1
	// maxKept bounds the signatures of one digest. The oldest go first.
	maxKept = 64
	// keptRecords of each kind stay, however long they have been unused.
	keptRecords = 10_000
)

// Store keeps signatures, so that an image can be checked again with no request.
type Store struct {
	Dir      string
	Registry *registry.Source
	// TempDir holds unnamed files as large as an archive.
	TempDir string

	// writing orders this process's updates. One that another process overwrites is fetched again.
	writing sync.Mutex
}

// record is all that leads from a key to the layers of one digest.
type record struct {
	Format     int         `json:"format"`
	Signatures []Signature `json:"signatures"`
	// Documents are the indexes, manifests and configurations below the digest.
	Documents map[digest.Digest][]byte `json:"documents"`

	root digest.Digest
}

func fileName(d digest.Digest) string { return d.Algorithm().String() + "-" + d.Encoded() }

func (s *Store) recordPath(root digest.Digest) string {
	return filepath.Join(s.Dir, "digests", fileName(root)+".json")
}

// idDir holds an empty file for each signed digest that leads to the ID.
func (s *Store) idDir(id digest.Digest) string { return filepath.Join(s.Dir, "ids", fileName(id)) }

// read takes a damaged record for none: nothing in it is believed anyway.
func (s *Store) read(root digest.Digest) (*record, error) {
	if err := root.Validate(); err != nil {
		return nil, image.Errorf(image.ErrCorrupt, "it names the digest %.80q: %w", root, err)
	}
	statedir.NoteUse(s.recordPath(root))
	kept := &record{root: root}
	switch err := durable.ReadJSON(s.recordPath(root), recordFormat, kept); {
	case errors.Is(err, durable.ErrNewerFormat):
		return nil, err
	case err != nil || kept.Documents == nil:
		kept = &record{root: root, Format: recordFormat, Documents: map[digest.Digest][]byte{}}
	}
	return kept, nil
}

func (s *Store) rootsOf(id digest.Digest) (roots []digest.Digest) {
	if id.Validate() != nil {
		return nil
	}
	statedir.NoteUse(s.idDir(id))
	entries, _ := os.ReadDir(s.idDir(id)) // Most images have none.
	for _, entry := range entries {
		if root, err := digest.Parse(strings.Replace(entry.Name(), "-", ":", 1)); err == nil {
			roots = append(roots, root)
		}
	}
	return roots
}

// write adds to what is stored, and touches nothing if that is all there.
func (s *Store) write(news *record, id digest.Digest) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	kept, err := s.read(news.root)
	if err != nil {
		return err
	}
	changed := false
	for _, signature := range news.Signatures {
		changed = kept.add(signature) || changed
	}
	for name, document := range news.Documents {
		changed = changed || !bytes.Equal(kept.Documents[name], document)
		kept.Documents[name] = document
	}
	if changed {
		statedir.DropUnused(filepath.Dir(s.recordPath(news.root)), keptRecords)
		statedir.DropUnused(filepath.Dir(s.idDir(id)), keptRecords)
		err = durable.WriteJSON(s.recordPath(news.root), kept)
	}
	if err == nil && !slices.Contains(s.rootsOf(id), news.root) {
		err = durable.WriteFile(filepath.Join(s.idDir(id), fileName(news.root)), nil, 0o600)
	}
	if err != nil {
		return fmt.Errorf("cannot keep the signature of %s: %w", news.root, err)
	}
	return nil
}

// add reports whether the signature is new, or mends a damaged copy.
func (r *record) add(signature Signature) bool {
	i := slices.IndexFunc(r.Signatures, func(kept Signature) bool { return bytes.Equal(kept.Manifest, signature.Manifest) })
	if i >= 0 {
		isDamaged := !maps.EqualFunc(r.Signatures[i].Blobs, signature.Blobs, bytes.Equal)
		r.Signatures[i] = signature
		return isDamaged
	}
	r.Signatures = append(r.Signatures, signature)
	r.Signatures = r.Signatures[max(0, len(r.Signatures)-maxKept):]
	return true
}

// identify follows the signed digest down to the platform's layers, and keeps
// the documents on the way. source may be nil.
func (r *record) identify(ctx context.Context, platform image.Platform, source Source) (image.Identity, error) {
	fetch := func(ctx context.Context, descriptor ocispec.Descriptor, isManifest bool) (document []byte, err error) {
		wanted := descriptor.Digest
		if document = r.Documents[wanted]; wanted.Algorithm().FromBytes(document) == wanted {
			return document, nil
		}
		if source == nil {
			return nil, image.Errorf(image.ErrNotFound, "%s is not on this host", wanted)
		}
		r.Documents[wanted], err = source.Fetch(ctx, descriptor, isManifest)
		return r.Documents[wanted], err
	}
	return image.Identify(ctx, ocispec.Descriptor{Digest: r.root}, platform, fetch)
}

// Kept returns the signatures of a digest that this host has seen, by any key.
func (s *Store) Kept(root digest.Digest) ([]Signature, error) {
	kept, err := s.read(root)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(kept.Signatures, Signature.isDamaged), nil
}

// All returns the signatures that a source has for a digest, by any key.
func All(ctx context.Context, source Source, root digest.Digest) ([]Signature, error) {
	var found record
	err := search(ctx, source, root, func(signature Signature) bool {
		if signature.isFor(root) {
			found.add(signature)
		}
		return true
	})
	return found.Signatures, err
}

// Join adds to the kept signatures those of the earlier ones that they lack, as far as there is room.
func Join(earlier, kept []Signature) []Signature {
	all := append(slices.DeleteFunc(slices.Clone(earlier), func(one Signature) bool {
		return slices.ContainsFunc(kept, func(other Signature) bool { return bytes.Equal(one.Manifest, other.Manifest) })
	}), kept...)
	return all[max(0, len(all)-maxKept):]
}

// Import keeps all the signatures that a source has for a digest, unchecked.
func (s *Store) Import(ctx context.Context, source Source, root digest.Digest, platform image.Platform) error {
	found, err := All(ctx, source, root)
	if err != nil || len(found) == 0 {
		return err
	}
	news, err := s.read(root)
	if err != nil {
		return err
	}
	news.Signatures = found
	identity, err := news.identify(ctx, platform, source)
	if err != nil {
		return err
	}
	return s.write(news, identity.ID)
}
