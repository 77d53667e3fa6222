package kube

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/image"
)

// longestGrace keeps a removal within the time that a clean-up may take.
const longestGrace = 30

// PodRun is one run of a pod: all that is needed to find it again, and no secret.
type PodRun struct {
	Namespace string `json:"namespace"`
	// Name is that of the pod, and of its pull secret.
	Name     string `json:"name"`
	Instance string `json:"instance"`
	// ID tells the run from all others of the instance, in hexadecimal.
	ID string `json:"id"`
	// Containers must all finish, and the first is the main one. Those that the
	// cluster injects are not among them.
	Containers []string `json:"containers"`
	PullSecret bool     `json:"pull_secret,omitempty"`
}

// Stamp fills in the run's Name and Containers, and marks the manifest as the
// run's. The name follows from the ID, so the API server itself refuses to
// start a run twice.
func (r *PodRun) Stamp(pod *corev1.Pod, label, job string) {
	r.Name = slug(cmp.Or(pod.Name, pod.GenerateName, label)) + "-" + r.ID
	for _, each := range pod.Spec.Containers {
		r.Containers = append(r.Containers, each.Name)
	}
	pod.Namespace, pod.Name, pod.GenerateName = r.Namespace, r.Name, ""
	pod.Labels = labels.Merge(labels.Merge(pod.Labels, r.labels()), labels.Set{container.JobLabel: strings.Trim(job, "._-")})
	if r.PullSecret {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: r.Name})
	}
}

// LimitLifetime has the kubelet stop the pod a little after the timeout, in
// case the daemon never comes back to do so.
func LimitLifetime(pod *corev1.Pod, timeout time.Duration) {
	if pod.Spec.ActiveDeadlineSeconds == nil {
		pod.Spec.ActiveDeadlineSeconds = new(60 * int64(math.Ceil(timeout.Minutes())+1))
	}
}

func (r PodRun) String() string { return r.Namespace + "/" + r.Name }

func (r PodRun) labels() labels.Set {
	return labels.Set{container.InstanceLabel: r.Instance, container.RunLabel: r.ID}
}

// match leaves out a debugging copy of the pod, which may carry its labels.
func (r PodRun) match() metav1.ListOptions {
	match := byName(r.Name)
	match.LabelSelector = r.labels().String()
	return match
}

// RehearsePod has the API server validate and admit the pod without storing it.
func (c *Client) RehearsePod(ctx context.Context, pod *corev1.Pod) error {
	server, err := c.ServerVersion(ctx)
	if err != nil {
		return err
	}
	if olderThan(server, 1, 13) {
		// The oldest servers ignore the option, and would run the pod.
		return fmt.Errorf("the API server %s has no dry runs", server)
	}
	return c.createPod(ctx, pod, metav1.DryRunAll)
}

func (c *Client) createPod(ctx context.Context, pod *corev1.Pod, dryRun ...string) error {
	// Only JSON lets an older server name the fields that it does not know.
	body, err := json.Marshal(pod)
	if err != nil {
		return err
	}
	options := &metav1.CreateOptions{DryRun: dryRun, FieldValidation: metav1.FieldValidationStrict}
	return c.createOnce(ctx, func() error {
		return c.API.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").VersionedParams(options, scheme.ParameterCodec).
			SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Error()
	})
}

// createOnce takes an object that exists as the work of an earlier attempt.
func (c *Client) createOnce(ctx context.Context, create func() error) error {
	if err := c.retry(ctx, create); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

// StartPod creates the pull secret, with logins by registry, and then the pod.
// Call RemovePod afterwards, also when it fails.
func (c *Client) StartPod(ctx context.Context, run PodRun, pod *corev1.Pod, logins map[string]image.Credentials) error {
	if run.PullSecret {
		if err := c.createPullSecret(ctx, run, logins); err != nil {
			return fmt.Errorf("cannot create the pull secret %s: %w", run, err)
		}
	}
	if err := c.createPod(ctx, pod); err != nil {
		return fmt.Errorf("cannot create pod %s: %w", run, err)
	}
	if run.PullSecret {
		c.tieSecretToPod(ctx, run)
	}
	return nil
}

func (c *Client) createPullSecret(ctx context.Context, run PodRun, logins map[string]image.Credentials) error {
	auths := map[string]any{}
	for registry, login := range logins {
		auths[registry] = map[string]string{"auth": base64.StdEncoding.EncodeToString([]byte(login.Username + ":" + login.Password))}
	}
	config, err := json.Marshal(map[string]any{"auths": auths})
	if err != nil {
		return err
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: run.Name, Labels: run.labels()},
		Type:       corev1.SecretTypeDockerConfigJson,
		Data:       map[string][]byte{corev1.DockerConfigJsonKey: config},
	}
	return c.createOnce(ctx, func() error {
		_, err := c.API.CoreV1().Secrets(run.Namespace).Create(ctx, secret, metav1.CreateOptions{})
		return err
	})
}

// tieSecretToPod lets the cluster collect the secret if the daemon never comes
// back. It may fail, since RemovePod does not rely on it.
func (c *Client) tieSecretToPod(ctx context.Context, run PodRun) {
	pod, err := c.API.CoreV1().Pods(run.Namespace).Get(ctx, run.Name, metav1.GetOptions{})
	if err != nil {
		return
	}
	patch := fmt.Appendf(nil, `{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Pod","name":%q,"uid":%q}]}}`, pod.Name, pod.UID)
	_, _ = c.API.CoreV1().Secrets(run.Namespace).Patch(ctx, run.Name, types.MergePatchType, patch, metav1.PatchOptions{})
}

// SavePodLog writes one container's log to a file.
func (c *Client) SavePodLog(ctx context.Context, run PodRun, containerName, path string) (container.Output, error) {
	var stream io.ReadCloser
	err := c.retry(ctx, func() (err error) {
		stream, err = c.API.CoreV1().Pods(run.Namespace).GetLogs(run.Name, &corev1.PodLogOptions{Container: containerName}).Stream(ctx)
		return err
	})
	if err != nil {
		return container.Output{}, fmt.Errorf("cannot read the log of pod %s: %w", run, err)
	}
	defer stream.Close()
	return container.Capture(path, stream)
}

// RemovePod deletes the pull secret and the pod, and waits until the pod is gone.
func (c *Client) RemovePod(ctx context.Context, run PodRun) error {
	var secretErr error
	if run.PullSecret {
		secretErr = c.retry(ctx, func() error {
			return unlessGone(c.API.CoreV1().Secrets(run.Namespace).Delete(ctx, run.Name, metav1.DeleteOptions{}))
		})
	}
	if secretErr != nil {
		secretErr = fmt.Errorf("cannot remove the pull secret %s: %w", run, secretErr)
	}
	pods, asked := c.API.CoreV1().Pods(run.Namespace), int64(math.MaxInt64)
	podErr := await(ctx, c, pods, run.match(), func(found []*corev1.Pod) (bool, error) {
		if len(found) == 0 {
			return true, nil
		}
		grace := graceFor(found[0])
		if grace >= asked {
			return false, nil
		}
		asked = grace
		deletion := metav1.DeleteOptions{GracePeriodSeconds: &grace, Preconditions: metav1.NewUIDPreconditions(string(found[0].UID))}
		return false, c.retry(ctx, func() error { return unlessGone(pods.Delete(ctx, run.Name, deletion)) })
	})
	if podErr != nil {
		podErr = fmt.Errorf("cannot remove pod %s: %w", run, podErr)
	}
	return errors.Join(podErr, secretErr)
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// graceFor is zero only when every container has ended. With any other period
// the pod stays until the kubelet confirms that it has stopped.
func graceFor(pod *corev1.Pod) int64 {
	statuses := containerStatuses(pod)
	if len(statuses) == len(allContainers(&pod.Spec)) && !slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.State.Terminated == nil }) {
		return 0
	}
	if own := pod.Spec.TerminationGracePeriodSeconds; own != nil {
		return max(1, min(*own, longestGrace))
	}
	return longestGrace
}
