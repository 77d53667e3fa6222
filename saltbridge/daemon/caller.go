package daemon

import (
	"context"
	"os"
	"strconv"
	"strings"
	"time"

	"saltbridge/saltbridge/wait"
)

// awaitCaller is job.Submission.AwaitCaller. A Salt job's process ends only
// after it has sent its return. pid is 0 for a process that cannot be seen from here.
func awaitCaller(ctx, connected context.Context, pid int) {
	wait.Every(50*time.Millisecond).Poll(ctx, func() bool { return connected.Err() != nil && !isAlive(pid) })
}

func isAlive(pid int) bool {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// The state follows the name, which may hold anything.
	return err == nil && !strings.HasPrefix(string(stat[strings.LastIndexByte(string(stat), ')')+1:]), " Z")
}
