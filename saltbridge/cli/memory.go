package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// leastGarbage may pile up however small the live heap is.
const leastGarbage = 28 << 20

// paceCollector lets garbage grow to half of the live heap, or to leastGarbage.
// Go's own rule, as much again as is live, collects a small heap several times in
// one call, and takes a large install past the daemon's 150 MiB.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	// Below 4 MiB, Go scales its least heap by the percentage instead.
	debug.SetGCPercent(max(50, int(100*leastGarbage/max(live[0].Value.Uint64(), 4<<20))))
	// The next collection finds this object dead, and so calls again.
	runtime.AddCleanup(new([32]byte), func(struct{}) { paceCollector() }, struct{}{})
}
