package pod

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/wait"
)

const (
	// sidecarTime is how long the other containers have to finish after the job's.
	sidecarTime = 10 * time.Second
	// lastReadTime is how long the log and the events are read after a timeout or a cancel.
	lastReadTime = 15 * time.Second
)

var errSidecarTime = errors.New("the sidecars have had their time")

// watcher holds what runs beside one wait for a pod.
type watcher struct {
	*Runner
	state State
	// interrupt ends the wait, for a cause that the pod's status does not show.
	interrupt context.CancelCauseFunc

	log            *follower
	events, stdin  *task
	stdinErr       error
	sidecarTimeout *time.Timer

	mutex            sync.Mutex
	awaited, warning string
}

// await returns when the run's containers have finished, or as soon as they
// cannot all succeed, with the log saved.
func (r *Runner) await(ctx context.Context) (State, error) {
	waiting, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	w := &watcher{Runner: r, interrupt: interrupt}
	err := kube.Await(waiting, r.Client, r.pods(), r.Run.match(), func(pods []*corev1.Pod) (bool, error) {
		if len(pods) == 0 {
			w.state.ExitCode = nil
			return false, fmt.Errorf("%w, or a crash kept it from being created", ErrGone)
		}
		return w.observe(waiting, pods[0])
	})
	cutShort := err != nil && waiting.Err() != nil
	w.events.stop()
	w.stdin.stop()
	if w.sidecarTimeout != nil {
		w.sidecarTimeout.Stop()
	}
	if err != nil && r.HandsOver(ctx) {
		w.log.abandon()
		return w.state, err
	}
	reading, cancel := wait.Outlast(ctx, lastReadTime)
	defer cancel()
	switch {
	case w.stdinErr != nil:
		err = w.stdinErr
	case cutShort && len(w.state.Lingering) > 0:
		err = nil
	case cutShort && w.state.Awaited != "":
		err = kube.EndedWhile(err, withWarning(w.state.Awaited, r.lastWarning(reading, w.state.uid)))
	}
	w.finishLog(reading)
	return w.state, err
}

func (w *watcher) observe(ctx context.Context, pod *corev1.Pod) (done bool, err error) {
	wasAdmitted := w.state.wasAdmitted
	w.state, err = w.Run.judge(pod)
	w.state.wasAdmitted = w.state.wasAdmitted || wasAdmitted
	if errors.Is(err, errPullRefused) && len(pod.Spec.ImagePullSecrets) > 0 && pulledWithoutSecret(w.warnings(ctx, pod.UID)) {
		w.state.Awaited, err = whyUnfinished(pod)+"; the kubelet could not read a pull secret", nil
	}
	if w.stdin == nil && w.Run.Stdin == stdinSending {
		return true, fmt.Errorf("%w: the daemon stopped while sending it", ErrStdin)
	}
	if err != nil || w.state.Awaited == "" || w.state.ExitCode != nil && !w.Accepts(*w.state.ExitCode) {
		return true, err
	}
	w.report(func() { w.awaited = w.state.Awaited })
	mainHasStarted := w.state.Witness == w.Run.Containers[0]
	if w.events == nil && !mainHasStarted {
		w.events = startTask(ctx, func(ctx context.Context) {
			w.watchWarnings(ctx, pod.UID, func(warning string) { w.report(func() { w.warning = warning }) })
		})
	}
	if mainHasStarted {
		w.events.stop()
		w.report(func() { w.warning = "" })
	}
	if w.state.Witness != "" {
		w.followWitness(ctx)
	}
	if mainHasStarted && w.stdin == nil && w.Run.Stdin == stdinUnsent {
		w.stdin = startTask(ctx, func(ctx context.Context) {
			if w.stdinErr = w.sendStdin(ctx); w.stdinErr != nil {
				w.interrupt(w.stdinErr)
			}
		})
	}
	if len(w.state.Lingering) > 0 && w.sidecarTimeout == nil {
		w.sidecarTimeout = time.AfterFunc(sidecarTime, func() { w.interrupt(errSidecarTime) })
	}
	return false, nil
}

// report changes what is awaited or the last warning, and tells of the news.
func (w *watcher) report(change func()) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	before := withWarning(w.awaited, w.warning)
	change()
	if after := withWarning(w.awaited, w.warning); after != before {
		w.Progress(after)
	}
}

func withWarning(awaited, warning string) string {
	if warning == "" {
		return awaited
	}
	return strings.TrimSuffix(awaited, ".") + "; its last warning: " + warning
}

func (w *watcher) followWitness(ctx context.Context) {
	if w.log == nil || w.log.container != w.state.Witness {
		w.log.abandon()
		w.log = w.newFollower(w.state)
		if w.state.witness.State.Running != nil {
			w.log.follow(context.WithoutCancel(ctx))
		}
	}
}

func (w *watcher) finishLog(ctx context.Context) {
	if w.state.Witness == "" {
		w.log.abandon()
		return
	}
	w.followWitness(ctx)
	w.state.LogGaps = w.log.finish(ctx, w.state.witness)
}
