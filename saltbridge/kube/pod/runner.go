package pod

import (
	"context"
	"errors"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/gentype"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/wait"
)

// replacementPace spaces out the replacements of a pod that a kubelet rejects.
var replacementPace = wait.Pace{First: time.Second, Longest: 15 * time.Second}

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

func (r *Runner) pods() *gentype.ClientWithList[*corev1.Pod, *corev1.PodList] {
	return r.Client.API.Pods(r.Run.Namespace)
}

// Complete creates the pod and awaits it. It outlasts every refusal that may
// pass, and there is never more than one pod.
func (r *Runner) Complete(ctx context.Context, manifest *corev1.Pod) (state State, err error) {
	var replacing *rejection
	err = replacementPace.Until(ctx, func() (bool, error) {
		replacing = nil
		if err := r.create(ctx, manifest); err != nil {
			return false, err
		}
		seen, err := r.await(ctx)
		var rejected *rejection
		if !errors.As(err, &rejected) || seen.wasAdmitted || !rejected.mayPass(manifest.Spec.NodeName != "") {
			state = seen
			return true, err
		}
		r.Run.Unstarted = true
		if err := r.Save(ctx); err != nil {
			return false, err
		}
		replacing = rejected
		r.Progress(rejected.Error())
		return false, r.Remove(ctx)
	})
	if replacing != nil {
		return State{}, kube.EndedWhile(err, replacing.Error())
	}
	return state, err
}

// Adopt awaits a pod that another process created. It replaces none: a kubelet
// that restarts can reject a pod that it has already run, and erase the traces.
func (r *Runner) Adopt(ctx context.Context) (State, error) {
	r.tieSecretsToPod(ctx)
	return r.await(ctx)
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
