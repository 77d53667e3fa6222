package pod

import (
	"context"
	"errors"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"saltbridge/saltbridge/kube"
)

// The pause before a pod that a kubelet rejected is replaced doubles between these.
const (
	shortestReplacementPause = time.Second
	longestReplacementPause  = 15 * time.Second
)

// Runner sees one run through. Call Remove at the end, whatever happened.
type Runner struct {
	Client *kube.Client
	Run    *Run
	// Secrets is what the run's Secrets hold.
	Secrets Secrets
	// Accepts judges the exit code of the main container.
	Accepts func(exitCode int) bool
	// Save durably stores Run. It is called before each step that a crash must
	// not hide, and never twice at a time.
	Save func(context.Context) error
	// Progress hears what the run is waiting for.
	Progress func(reason string)
	// CreateLog returns an empty file for the log.
	CreateLog func() (io.WriteCloser, error)
	// HandsOver reports whether the context ended for another process to adopt the run.
	HandsOver func(context.Context) bool
}

func (r *Runner) pods() typedcorev1.PodInterface { return r.Client.API.CoreV1().Pods(r.Run.Namespace) }

// Complete creates the pod and awaits it. It outlasts every refusal that may
// pass, and there is never more than one pod.
func (r *Runner) Complete(ctx context.Context, manifest *corev1.Pod) (State, error) {
	for interval := shortestReplacementPause; ; interval = min(2*interval, longestReplacementPause) {
		if err := r.create(ctx, manifest); err != nil {
			return State{}, err
		}
		state, err := r.await(ctx)
		var rejected *rejection
		if !errors.As(err, &rejected) || state.wasAdmitted || !rejected.mayPass(manifest.Spec.NodeName != "") {
			return state, err
		}
		r.Run.Unstarted = true
		if err := r.Save(ctx); err != nil {
			return State{}, err
		}
		r.Progress(rejected.Error())
		if err := r.Remove(ctx); err != nil {
			return State{}, kube.EndedWhile(err, rejected.Error())
		}
		if !kube.Pause(ctx, interval) {
			return State{}, kube.EndedWhile(ctx.Err(), rejected.Error())
		}
	}
}

// Adopt awaits a pod that another process created. It replaces none: a kubelet
// that restarts can reject a pod that it has already run, and erase the traces.
func (r *Runner) Adopt(ctx context.Context) (State, error) {
	r.tieSecretsToPod(ctx)
	return r.await(ctx)
}

// outlasting returns a context that ends some time after its parent.
func outlasting(parent context.Context, extra time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() { time.AfterFunc(extra, cancel) })
	return ctx, func() {
		stop()
		cancel()
	}
}

// task is a goroutine that can be stopped and waited for. A nil task has ended.
type task struct {
	cancel context.CancelFunc
	done   chan struct{}
}

func startTask(ctx context.Context, work func(context.Context)) *task {
	ctx, cancel := context.WithCancel(ctx)
	t := &task{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(t.done)
		work(ctx)
	}()
	return t
}

func (t *task) stop() {
	if t != nil {
		t.cancel()
		<-t.done
	}
}
