package container

import (
	"context"
	"os"
	"path/filepath"
	"time"
)

// slowestCreation is how long an engine may go on making a container for a
// process that has died.
const slowestCreation = time.Minute

// Orphans is a directory with an empty file for each container that may have
// outlived its job, because the engine was away or still creating it. Later
// runs on that engine remove them; if they cannot, the files stay.
type Orphans string

// add notes a run's container, if the disk allows.
func (s Orphans) add(run *Run) {
	if os.MkdirAll(string(s), 0o700) == nil {
		_ = os.WriteFile(filepath.Join(string(s), run.Name), nil, 0o600)
	}
}

// remove is called before a run, so that no orphan works beside it. It forgets
// only those that can no longer appear.
func (s Orphans) remove(ctx context.Context, engine Engine, instance string) {
	entries, _ := os.ReadDir(string(s))
	for _, entry := range entries {
		info, err := entry.Info()
		settled := err == nil && time.Since(info.ModTime()) > slowestCreation
		if engine.remove(ctx, &Run{Name: entry.Name(), Instance: instance}) == nil && settled {
			_ = os.Remove(filepath.Join(string(s), entry.Name()))
		}
	}
}
