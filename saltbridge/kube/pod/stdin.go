package pod

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/remotecommand"

	"saltbridge/saltbridge/kube/typed"
	"saltbridge/saltbridge/wait"
)

// StdinState says how far the main container's standard input has got. It is
// empty for a run without any.
type StdinState string

const (
	stdinUnsent StdinState = "unsent"
	// A run that is found in this state may have taken a part for the whole: the
	// runtime closes the container's input when the connection ends.
	stdinSending StdinState = "sending"
	stdinSent    StdinState = "sent"
)

// CatchUp takes in what another host has done with the run's input meanwhile.
func (r *Run) CatchUp(shared Run) {
	if r.Stdin != stdinSent {
		r.Stdin = shared.Stdin
	}
}

// ErrStdin says that the main container may not have got all its input.
var ErrStdin = errors.New("cannot send stdin")

const attachInterval = 500 * time.Millisecond

// sendStdin attaches to the main container, which waits for that when it reads.
// Kubernetes has no other way that works for an image without a shell.
func (r *Runner) sendStdin(ctx context.Context) error {
	if r.Secrets.Input.Stdin == "" {
		return fmt.Errorf("%w: the Secret %s is gone, or may not be read", ErrStdin, r.Run.inputName())
	}
	for {
		r.Run.Stdin = stdinSending
		if err := r.Save(ctx); err != nil {
			return err
		}
		input := &trackedReader{reader: strings.NewReader(r.Secrets.Input.Stdin)}
		err := r.attach(ctx, input)
		switch {
		case err == nil && input.ended.Load():
			r.Run.Stdin = stdinSent
			return r.Save(ctx)
		case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err):
			return fmt.Errorf("%w: %w", ErrStdin, err)
		case !input.begun.Load(), err != nil && strings.Contains(err.Error(), "error attaching to container"):
			// Nothing got through. If that is because the container has ended, so will ctx.
			r.Run.Stdin = stdinUnsent
		case ctx.Err() != nil:
			// The container has ended without waiting for the rest, or is being stopped.
			return nil
		default:
			return fmt.Errorf("%w: the connection broke, so the container may have read only a part", ErrStdin)
		}
		if err := r.Save(ctx); err != nil || !wait.Pause(ctx, attachInterval) {
			return err
		}
		r.Progress(fmt.Sprintf("cannot attach to send stdin: %v", err))
	}
}

func (r *Runner) attach(ctx context.Context, input io.Reader) error {
	options := &corev1.PodAttachOptions{Container: r.Run.Containers[0], Stdin: true}
	address := r.Client.API.REST().Post().Namespace(r.Run.Namespace).Resource("pods").
		Name(r.Run.Name).SubResource("attach").VersionedParams(options, typed.Parameters()).URL()
	config, err := r.Client.StreamConfig(ctx)
	if err != nil {
		return err
	}
	// SPDY connects all the way to the runtime before it reads any input. A
	// WebSocket ends at the API server, so a refusal would look like a break.
	executor, err := remotecommand.NewSPDYExecutor(config, http.MethodPost, address)
	if err != nil {
		return err
	}
	sending, cancel := wait.Outlast(ctx, creationTime)
	defer cancel()
	return executor.StreamWithContext(sending, remotecommand.StreamOptions{Stdin: input})
}

// trackedReader tells how far it was read.
type trackedReader struct {
	reader       io.Reader
	begun, ended atomic.Bool
}

func (t *trackedReader) Read(buffer []byte) (int, error) {
	t.begun.Store(true)
	n, err := t.reader.Read(buffer)
	if err == io.EOF {
		t.ended.Store(true)
	}
	return n, err
}
