package cache

import (
	"maps"
	"os"
	"strings"
	"time"

	"saltbridge/saltbridge/image"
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

// WasStaged reports whether the listing at that path has ever been staged.
func WasStaged(listing string) bool {
	_, err := os.Stat(listing + stagedSuffix)
	return err == nil
}

// isStaged reports whether the listing's files still come first.
func isStaged(listing string) bool {
	mark, err := os.Stat(listing + stagedSuffix)
	return err == nil && time.Since(mark.ModTime()) <= stagedFor
}

// MarkStaged notes that the listings at those paths are staged as of now. Their
// files are then the last to be evicted.
func (c *Cache) MarkStaged(listings []string) error {
	marks, err := c.stagedMarks()
	if err != nil || areLatest(listings, marks) {
		return err
	}
	for _, listing := range listings {
		if marks[listing].IsZero() {
			if err := c.WriteFile(listing+stagedSuffix, nil); err != nil {
				return err
			}
		}
		Touch(listing + stagedSuffix)
	}
	return nil
}

// areLatest reports whether the listings' marks are recent, and newer than all others.
func areLatest(listings []string, marks map[string]time.Time) bool {
	others := maps.Clone(marks)
	oldest := time.Now()
	for _, listing := range listings {
		delete(others, listing)
		if marks[listing].Before(oldest) {
			oldest = marks[listing]
		}
	}
	for _, confirmed := range others {
		if !confirmed.Before(oldest) {
			return false
		}
	}
	return time.Since(oldest) < markPrecision
}

// stagedMarks maps the path of each staged listing to its mark's time.
func (c *Cache) stagedMarks() (map[string]time.Time, error) {
	entries, err := c.list(TreesDir)
	marks := map[string]time.Time{}
	for _, entry := range entries {
		if name, isMark := strings.CutSuffix(entry.Name(), stagedSuffix); isMark {
			if info, err := entry.Info(); err == nil {
				marks[c.Path(TreesDir, name)] = info.ModTime()
			}
		}
	}
	return marks, err
}

// stagedUse says when a staged file was last confirmed, and when a listing that has it was last used.
type stagedUse struct{ confirmed, used time.Time }

func (u stagedUse) with(other stagedUse) stagedUse {
	return stagedUse{latest(u.confirmed, other.confirmed), latest(u.used, other.used)}
}

// stagedFiles has the staged files by their SHA-256.
func (c *Cache) stagedFiles() (map[string]stagedUse, error) {
	marks, err := c.stagedMarks()
	files := map[string]stagedUse{}
	for path, confirmed := range marks {
		if time.Since(confirmed) > stagedFor {
			continue
		}
		listing := ReadRecord[image.Listing](path)
		info, err := os.Stat(path)
		if listing == nil || err != nil {
			continue
		}
		for _, entry := range listing.Entries {
			if entry.Type == image.File {
				files[entry.SHA256] = files[entry.SHA256].with(stagedUse{confirmed, info.ModTime()})
			}
		}
	}
	return files, err
}
