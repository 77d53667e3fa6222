package pod

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"saltbridge/saltbridge/kube/typed"

	corev1 "k8s.io/api/core/v1"

	"saltbridge/saltbridge/wait"
)

const (
	// drainTime is how long the log of an ended container is followed in silence.
	drainTime = 2 * time.Second
	// stallTime is how long the last read goes on in silence.
	stallTime = 15 * time.Second
)

// followPace slows down, since each request starts at the beginning of the kubelet's file.
var followPace = wait.Pace{First: time.Second, Longest: 8 * time.Second}

// follower saves one container's log. The kubelet serves only the newest of
// the files that it rotates, so the log must be read while it is written.
type follower struct {
	container string
	open      func(ctx context.Context, follow bool) (io.ReadCloser, error)
	folder    logFolder
	retry     func(context.Context, func() error) error
	file      io.WriteCloser
	// fileErr is why there is no file.
	fileErr error
	copier  logCopier
	// opened is when the kubelet first answered.
	opened time.Time
	// lookedBack says that what was rotated away before that has been looked for.
	lookedBack bool
	// lookBackErr is why some of it could not be read.
	lookBackErr error

	following *task
	// stopRepeating lets the request in progress be the last.
	stopRepeating context.CancelFunc
}

func (r *Runner) newFollower(state State) *follower {
	f := &follower{container: state.Witness, folder: r.logFolder(state), retry: r.Client.Retry}
	f.open = func(ctx context.Context, follow bool) (io.ReadCloser, error) {
		options := &corev1.PodLogOptions{Container: f.container, Follow: follow, Timestamps: true}
		return r.Client.API.REST().Get().Namespace(r.Run.Namespace).Resource("pods").Name(r.Run.Name).SubResource("log").
			VersionedParams(options, typed.Parameters()).Stream(ctx)
	}
	f.file, f.fileErr = r.CreateLog()
	f.copier.destination = f.file
	return f
}

func (f *follower) follow(ctx context.Context) {
	if f.fileErr != nil {
		return
	}
	repeating, stopRepeating := context.WithCancel(ctx)
	f.stopRepeating = stopRepeating
	f.following = startTask(ctx, func(ctx context.Context) {
		defer context.AfterFunc(ctx, stopRepeating)()
		_ = followPace.Until(repeating, func() (bool, error) {
			// What a failure leaves out is read by the next request, or noticed there.
			_ = f.read(ctx, true)
			return f.copier.writeErr != nil, nil
		})
	})
}

func (f *follower) read(ctx context.Context, follow bool) error {
	stream, err := f.open(ctx, follow)
	if err != nil {
		return err
	}
	defer stream.Close()
	if f.opened.IsZero() {
		f.opened = time.Now()
	}
	answer := bufio.NewReader(stream)
	if !f.lookedBack {
		// Once the kubelet has its file open, no rotation can come between that and the look.
		if _, err := answer.Peek(1); err != nil && err != io.EOF {
			return err
		}
		f.lookBack(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		f.lookedBack = true
	}
	return f.copier.copy(answer)
}

// lookBack saves what was rotated away before the log could be opened, which
// is only once the kubelet has reported the container's start.
func (f *follower) lookBack(ctx context.Context) {
	// Without a listing, beganLate judges by the times.
	names, _ := f.folder.rotated(ctx)
	f.lookBackErr = nil
	for _, name := range names {
		f.copier.rotated = true
		if err := f.folder.copyRotated(ctx, name, &f.copier); err != nil {
			f.lookBackErr = err
		}
	}
}

// abandon keeps what was saved so far. A nil follower has nothing.
func (f *follower) abandon() {
	if f != nil && f.fileErr == nil {
		f.following.stop()
		_ = f.file.Close() // Nobody is told of this file.
	}
}

// finish reads the rest of the log, and returns the reasons why a part of it may be missing.
func (f *follower) finish(ctx context.Context, status corev1.ContainerStatus) []string {
	if f.fileErr != nil {
		return []string{f.fileErr.Error()}
	}
	if f.following != nil && status.State.Terminated != nil {
		f.stopRepeating()
		f.awaitWhileFlowing(ctx, f.following, drainTime)
	}
	f.following.stop()

	// A followed stream ends in the same way whether or not it is whole.
	var err error
	lastRead := startTask(ctx, func(ctx context.Context) {
		err = f.retry(ctx, func() error { return f.read(ctx, false) })
	})
	f.awaitWhileFlowing(ctx, lastRead, stallTime)
	lastRead.stop()

	var gaps []string
	if err != nil {
		gaps = append(gaps, fmt.Sprintf("its end could not be read (%v)", err))
	}
	if err := f.file.Close(); err != nil {
		gaps = append(gaps, err.Error())
	}
	if f.lookBackErr != nil {
		gaps = append(gaps, fmt.Sprintf("a part that the kubelet had rotated away could not be read (%v)", f.lookBackErr))
	} else if f.copier.rotated {
		gaps = append(gaps, "the kubelet rotated it, and can drop lines when it does")
	}
	if !f.opened.IsZero() && f.beganLate(status) {
		gaps = append(gaps, "it was not followed from the start, so the kubelet may have rotated its first part away")
	}
	if f.endedInBurst(status) {
		gaps = append(gaps, "the container exited during a burst of output, the end of which containerd can drop")
	}
	return gaps
}

func (f *follower) awaitWhileFlowing(ctx context.Context, reading *task, silence time.Duration) {
	for {
		before := f.copier.received.Load()
		select {
		case <-reading.done:
			return
		case <-ctx.Done():
			return
		case <-time.After(silence):
			if f.copier.received.Load() == before {
				return
			}
		}
	}
}

// A log is taken to be there from its start if it was opened within the time
// that a kubelet takes to report a start, or if its first line, or the
// container's end, came at once. Statuses give whole seconds.
const (
	reportTime = 5 * time.Second
	atOnce     = 2 * time.Second
)

func (f *follower) beganLate(status corev1.ContainerStatus) bool {
	var started time.Time
	switch state := status.State; {
	case state.Running != nil:
		started = state.Running.StartedAt.Time
	case state.Terminated.FinishedAt.Sub(state.Terminated.StartedAt.Time) < atOnce:
		return false
	default:
		started = state.Terminated.StartedAt.Time
	}
	if first := f.copier.firstLine; !first.IsZero() && first.Sub(started) < atOnce {
		return false
	}
	return f.opened.Sub(started).Abs() > reportTime
}

// burstSize is far less than the pipe holds that containerd closes without
// draining it, when it is still behind as the container exits.
const burstSize = 16 << 10

func (f *follower) endedInBurst(status corev1.ContainerStatus) bool {
	ended := status.State.Terminated
	if ended == nil || !strings.HasPrefix(status.ContainerID, "containerd://") {
		return false
	}
	return f.copier.recentBytes() >= burstSize && (f.copier.midLine || !f.copier.lastLine.Before(ended.FinishedAt.Time))
}
