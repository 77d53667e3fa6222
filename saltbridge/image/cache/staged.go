package cache

import (
	"maps"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"saltbridge/saltbridge/image"
)

// A staged selection has a mark beside its listing. The mark was modified when a
// stage last confirmed it, and accessed when its files were last used.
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

// useStaged notes a use of the listing's files in its mark, and reports whether it has one.
func useStaged(listing string) bool {
	times := []unix.Timespec{unix.NsecToTimespec(time.Now().UnixNano()), {Nsec: unix.UTIME_OMIT}}
	return unix.UtimesNanoAt(unix.AT_FDCWD, listing+stagedSuffix, times, 0) == nil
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

// stagedUse says when a staged file was last used, and last confirmed unless that has expired.
type stagedUse struct{ confirmed, used time.Time }

func (u stagedUse) with(other stagedUse) stagedUse {
	return stagedUse{latest(u.confirmed, other.confirmed), latest(u.used, other.used)}
}

// stagedFiles has the staged files by their SHA-256.
func (c *Cache) stagedFiles() (map[string]stagedUse, error) {
	marks, err := c.stagedMarks()
	files := map[string]stagedUse{}
	for path, confirmed := range marks {
		var mark unix.Stat_t
		listing := ReadRecord[image.Listing](path)
		if listing == nil || unix.Stat(path+stagedSuffix, &mark) != nil {
			continue
		}
		use := stagedUse{used: time.Unix(mark.Atim.Unix())}
		if time.Since(confirmed) <= stagedFor {
			use.confirmed = confirmed
		}
		for _, entry := range listing.Entries {
			if entry.Type == image.File {
				files[entry.SHA256] = files[entry.SHA256].with(use)
			}
		}
	}
	return files, err
}
