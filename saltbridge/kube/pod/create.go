package pod

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/typed"
	"saltbridge/saltbridge/wait"
)

const (
	// creationTime is how long a request for the pod may outlast the run's context.
	creationTime = 2 * time.Second
	// admissionInterval spaces out the requests that admission refuses.
	admissionInterval = 500 * time.Millisecond
)

// create returns when the pod exists. While admission refuses it, only dry
// runs are sent, so that a crash leaves no doubt that nothing ran.
func (r *Runner) create(ctx context.Context, manifest *corev1.Pod) error {
	for {
		refusal := r.createOnce(ctx, manifest)
		if !r.Run.Unstarted || !RefusalMayPass(refusal) {
			return refusal
		}
		// Until the pod owns them, nothing in the cluster would collect the secrets.
		if err := errors.Join(r.Save(ctx), r.removeSecrets(ctx)); err != nil {
			return err
		}
		r.Progress(refusal.Error())
		// A dry run can pass where the request does not, so each round has a pause.
		wait.Pause(ctx, admissionInterval)
		// Whatever else the dry run meets, the request that follows reports.
		_ = wait.Every(admissionInterval).Retry(ctx, RefusalMayPass, func() error {
			err := r.DryRun(ctx, manifest)
			if RefusalMayPass(err) {
				refusal = err
				r.Progress(refusal.Error())
			}
			return err
		})
		if ctx.Err() != nil {
			return kube.EndedWhile(ctx.Err(), refusal.Error())
		}
	}
}

func (r *Runner) createOnce(ctx context.Context, manifest *corev1.Pod) error {
	if len(r.Run.secretNames()) > 0 {
		if err := r.Save(ctx); err != nil {
			return err
		}
		if err := r.createSecrets(ctx); err != nil {
			return err
		}
	}
	r.Run.Unstarted = false
	if err := r.Save(ctx); err != nil {
		r.Run.Unstarted = true
		return err
	}
	// A stopping daemon finishes this step: the next one could not tell a pod
	// that was never created from one that ran and was deleted.
	creating, cancel := wait.Outlast(ctx, creationTime)
	defer cancel()
	if err := r.post(creating, manifest); err != nil {
		// Admission also refuses the repeat of a request that took effect, as when
		// the pod itself has filled the quota.
		lookup := r.Client.Retry(creating, func() error {
			_, err := r.pods().Get(creating, r.Run.Name, metav1.GetOptions{})
			return err
		})
		if lookup != nil {
			// A request that was given up may yet reach the API server.
			r.Run.Unstarted = creating.Err() == nil
			return err
		}
	}
	r.tieSecretsToPod(creating)
	return nil
}

// DryRun has the API server validate and admit the pod and its Secrets
// without storing them.
func (r *Runner) DryRun(ctx context.Context, manifest *corev1.Pod) error {
	server, err := r.Client.ServerVersion(ctx)
	if err != nil {
		return err
	}
	if parsed, err := version.ParseGeneric(server); err == nil && parsed.LessThan(version.MajorMinor(1, 13)) {
		// The oldest servers ignore the option, and would run the pod.
		return fmt.Errorf("the API server %s has no dry runs", server)
	}
	if err := r.post(ctx, manifest, metav1.DryRunAll); err != nil {
		return err
	}
	return r.createSecrets(ctx, metav1.DryRunAll)
}

func (r *Runner) post(ctx context.Context, manifest *corev1.Pod, dryRun ...string) error {
	// Only JSON lets an older server name the fields that it does not know.
	body, err := json.Marshal(manifest)
	if err != nil {
		return err
	}
	options := &metav1.CreateOptions{DryRun: dryRun, FieldValidation: metav1.FieldValidationStrict}
	err = r.submit(ctx, func() error {
		return r.Client.API.REST().Post().Namespace(manifest.Namespace).Resource("pods").
			VersionedParams(options, typed.Parameters()).
			SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Error()
	})
	if err != nil {
		return fmt.Errorf("cannot create the pod: %w", withoutValues(err, manifest))
	}
	return nil
}

// submit creates an object. It outlasts an outage of the API server, returns
// admission's refusals, and takes an object that exists as the work of an
// earlier attempt.
func (r *Runner) submit(ctx context.Context, create func() error) error {
	var refusal error
	err := r.Client.Retry(ctx, func() error {
		err := create()
		if RefusalMayPass(err) {
			refusal = err
			return nil
		}
		return err
	})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	return refusal
}
