package cli

import (
	"os"
	"runtime/debug"
)

// ballast is never touched, so it takes no memory. It only counts as live heap.
var ballast []byte //nolint:unused // Holding it is its use.

// paceCollector lets garbage grow to 16 MiB plus a third of the live heap. Go's
// own rule, as much again as is live, collects a small heap several times in one
// call, and takes a large install past the daemon's 150 MiB.
func paceCollector() {
	if os.Getenv("GOGC") == "" {
		ballast = make([]byte, 48<<20)
		debug.SetGCPercent(33)
	}
}
