package store

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"

	"saltbridge/saltbridge/image"

	"github.com/opencontainers/go-digest"
)

// intentName is a symlink in a call's scratch directory, whose target is an
// intent. A link is made in one step, and has no content that needs a sync.
const intentName = "intent"

// intent is a tag that a call will remember once it has installed its files.
// If the process dies first, the files may be in place already, so the next one
// remembers it instead. Containers then run the image that the files came from.
type intent struct {
	Reference string         `json:"reference"`
	Platform  image.Platform `json:"platform"`
	Digest    digest.Digest  `json:"digest"`
	Moves     bool           `json:"moves"`
}

func (t *Tree) noteIntent() error {
	use := t.image.use()
	if use == nil || t.image.request.DryRun {
		return nil
	}
	text, err := json.Marshal(intent{t.image.Reference.String(), t.image.request.Platform, use.Digest, use.moves})
	if err != nil {
		return err
	}
	dir, err := t.lease.ScratchDir()
	if err != nil {
		return err
	}
	if err := os.Symlink(string(text), filepath.Join(dir, intentName)); !os.IsExist(err) {
		return err
	}
	return nil
}

// adoptIntent remembers the tag in a dead process's scratch directory, if it has one.
func (s *Store) adoptIntent(dir string) error {
	text, err := os.Readlink(filepath.Join(dir, intentName))
	if os.IsNotExist(err) {
		return nil
	}
	var noted intent
	if err == nil {
		err = json.Unmarshal([]byte(text), &noted)
	}
	if err != nil {
		return err
	}
	ref, err := image.ParseReference(noted.Reference)
	if err != nil {
		return err
	}
	// Resolving the tag has entered its digest.
	entry, err := s.lookUp(ref.Pinned(noted.Digest), noted.Platform)
	if entry == nil {
		return err
	}
	entry.Binding = firm
	query := image.Query{Reference: ref, Platform: noted.Platform, Progress: func(image.Progress) {}}
	return s.enterTag(context.Background(), query, tagUse{tableEntry: *entry, moves: noted.Moves})
}
