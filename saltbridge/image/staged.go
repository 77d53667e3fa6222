package image

import (
	"os"
	"slices"
	"strings"
	"time"
)

// A staged selection has a mark beside its listing. The mark's time is when a
// stage last confirmed it.
const stagedSuffix = ".staged"

const (
	// stagedFor is how long a mark puts its files ahead of all else in the cache.
	// Without an end, the files of past upgrades would leave no room for layers.
	stagedFor = 30 * 24 * time.Hour
	// markPrecision spares a repeated stage the write, while the order stays right.
	markPrecision = time.Hour
)

func (t *Tree) wasStaged() bool {
	_, err := os.Stat(t.path + stagedSuffix)
	return err == nil
}

// Staged reports whether the selection has been staged, and every file is still
// in the cache. A dry run may fill the cache, so that alone would make its
// prediction come out false.
func (t *Tree) Staged() bool { return t.wasStaged() && t.missing() == nil }

// MarkStaged notes that the trees, whose files are in the cache, are staged as
// of now. Their files are then the last to be evicted.
func (s *Store) MarkStaged(trees []*Tree) error {
	others, err := s.stagedMarks()
	if err != nil {
		return err
	}
	own := make([]time.Time, len(trees))
	for i, tree := range trees {
		own[i] = others[tree.path]
	}
	for _, tree := range trees {
		delete(others, tree.path)
	}
	oldest := slices.MinFunc(own, time.Time.Compare)
	isLatest := time.Since(oldest) < markPrecision
	for _, confirmed := range others {
		isLatest = isLatest && confirmed.Before(oldest)
	}
	if isLatest {
		return nil
	}
	for i, tree := range trees {
		if own[i].IsZero() {
			if err := tree.lease.writeFile(tree.path+stagedSuffix, nil); err != nil {
				return tree.failure(err)
			}
		}
		touch(tree.path + stagedSuffix)
	}
	return nil
}

// stagedMarks maps the path of each staged listing to its mark's time.
func (s *Store) stagedMarks() (map[string]time.Time, error) {
	entries, err := s.list(treesDir)
	marks := map[string]time.Time{}
	for _, entry := range entries {
		if name, isMark := strings.CutSuffix(entry.Name(), stagedSuffix); isMark {
			if info, err := entry.Info(); err == nil {
				marks[s.path(treesDir, name)] = info.ModTime()
			}
		}
	}
	return marks, err
}

// stagedFiles maps the SHA-256 of each staged file to when it was last confirmed.
func (s *Store) stagedFiles() (map[string]time.Time, error) {
	marks, err := s.stagedMarks()
	files := map[string]time.Time{}
	for path, confirmed := range marks {
		if time.Since(confirmed) > stagedFor {
			continue
		}
		listing := readRecord[Listing](path)
		if listing == nil {
			continue
		}
		for _, entry := range listing.Entries {
			if entry.Type == File && confirmed.After(files[entry.SHA256]) {
				files[entry.SHA256] = confirmed
			}
		}
	}
	return files, err
}
