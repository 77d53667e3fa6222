package container

import (
	"context"
	"os"
	"path/filepath"
)

// Strays is a directory with an empty file for each container that may have
// outlived its job, because the engine was away or still creating it. Later
// runs on that engine remove them; if they cannot, the files stay.
type Strays string

// Add notes a run's container, if the disk allows.
func (s Strays) Add(run *Run) {
	if os.MkdirAll(string(s), 0o700) == nil {
		_ = os.WriteFile(filepath.Join(string(s), run.Name), nil, 0o600)
	}
}

// remove is called before a run, so that no stray works beside it, and after
// it with forget set, by when a slow creation has ended.
func (s Strays) remove(ctx context.Context, r *Runner, forget bool) {
	entries, _ := os.ReadDir(string(s))
	for _, entry := range entries {
		err := r.Engine.remove(ctx, &Run{Name: entry.Name(), Instance: r.Run.Instance})
		if err == nil && forget {
			_ = os.Remove(filepath.Join(string(s), entry.Name()))
		}
	}
}
