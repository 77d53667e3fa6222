package job

import (
	"context"
	"errors"
)

// errDetached ends the wait of a caller whose job has let it go.
var errDetached = errors.New("the job goes on without its caller")

// detachFunc is op.Call.Detach. It is nil when no caller can be let go.
func (j *job) detachFunc() func(context.Context) {
	if j.awaitCaller == nil {
		return nil
	}
	return func(ctx context.Context) {
		j.letGo(errDetached)
		j.awaitCaller(ctx)
	}
}
