package images

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"saltbridge/saltbridge/op"
)

// stagedSource describes one entry of the argument files.
type stagedSource struct {
	// Image is also an archive's path or URL, and Digest its hash.
	Image  string        `json:"image"`
	Digest digest.Digest `json:"digest"`
	Source string        `json:"source"`
	Files  int           `json:"files"`
	Bytes  int64         `json:"bytes"`
	// SHA256 is left out for a directory.
	SHA256 string `json:"sha256,omitempty"`
}

type stagedImage struct {
	Digest digest.Digest `json:"digest"`
	// Pinned is left out for an archive, which its digest pins.
	Pinned string `json:"pinned,omitempty"`
}

// stageChanges are what a stage has to do.
type stageChanges struct {
	// sources, by label, are not staged yet.
	sources map[string]stagedSource
	// tags come to mean an image whose sources are all staged already.
	tags map[string]tagMove
}

// tagMove has no old digest for a tag that the host did not know.
type tagMove struct{ old, new digest.Digest }

func (c stageChanges) wire() map[string]any {
	changes := map[string]any{}
	for label, source := range c.sources {
		changes[label] = op.Change{New: source}
	}
	for tag, move := range c.tags {
		change := op.Change{New: move.new}
		if move.old != "" {
			change.Old = move.old
		}
		changes[tag] = change
	}
	return changes
}

func (c stageChanges) comment(total int, applied bool) string {
	stage, record := "Would stage", "Would record"
	if applied {
		stage, record = "Staged", "Recorded"
	}
	comment := fmt.Sprintf("All %d sources are already staged.", total)
	if len(c.sources) > 0 {
		comment = fmt.Sprintf("%s %d of %d sources.", stage, len(c.sources), total)
	}
	if len(c.tags) > 0 {
		comment += fmt.Sprintf(" %s a new digest for %s.", record, strings.Join(slices.Sorted(maps.Keys(c.tags)), ", "))
	}
	return comment
}

// describe returns the result without its comment.
func (s *staging) describe() (op.Result, stageChanges) {
	var result op.Result
	changes := stageChanges{sources: map[string]stagedSource{}, tags: map[string]tagMove{}}
	images := map[string]stagedImage{}
	for origin, resolved := range s.images {
		described := stagedImage{Digest: resolved.Digest}
		if !origin.IsArchive() {
			described.Pinned = resolved.Pinned().String()
		}
		images[origin.String()] = described
		if old, moves := resolved.WouldMove(); moves {
			changes.tags[origin.String()] = tagMove{old: old, new: resolved.Digest}
		}
	}
	sources := make([]stagedSource, len(s.trees))
	for i, tree := range s.trees {
		file := s.files[i]
		source := stagedSource{Image: file.origin().String(), Digest: s.images[file.origin()].Digest, Source: tree.Source}
		source.Files, source.Bytes = tree.Totals()
		if !tree.IsDir() {
			source.SHA256 = tree.Entries[0].SHA256
		}
		sources[i] = source
		result.Warnings = append(result.Warnings, tree.Warnings...)
		if !tree.Staged() {
			changes.sources[file.label(tree.Source)] = source
			delete(changes.tags, source.Image) // The source's change has the digest.
		}
	}
	result.Changes, result.Data = changes.wire(), map[string]any{"images": images, "files": sources}
	return result, changes
}

func (f stagedFile) label(source string) string {
	words := append([]string{f.origin().String(), source}, f.Include...)
	for _, glob := range f.Exclude {
		words = append(words, "!"+glob)
	}
	return strings.Join(words, " ")
}
