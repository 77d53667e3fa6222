package cli

import (
	"context"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"saltbridge/saltbridge/wait"
)

func TestTheCollectorsPaceFollowsTheLiveHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	paceCollector()
	live := make([]byte, 128<<20)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	if !wait.Every(time.Millisecond).Poll(ctx, func() bool {
		runtime.GC()
		metrics.Read(percent)
		return percent[0].Value.Uint64() == 50
	}) {
		t.Errorf("garbage may grow to %d%% of 128 MiB", percent[0].Value.Uint64())
	}
	runtime.KeepAlive(live)
}
