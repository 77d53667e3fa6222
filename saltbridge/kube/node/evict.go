package node

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"saltbridge/saltbridge/kube"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"saltbridge/saltbridge/wait"
)

var evictionPace = wait.Pace{First: kube.RetryInterval, Longest: time.Second}

// evictor removes pods, each by its UID: a name may have passed to a
// replacement on another node.
type evictor struct {
	client     *kube.Client
	options    DrainOptions
	apiVersion string
}

func newEvictor(ctx context.Context, c *kube.Client, options DrainOptions) (evictor, error) {
	server, err := c.ServerVersion(ctx)
	if err != nil {
		return evictor{}, err
	}
	if olderThan(server, 1, 22) {
		return evictor{c, options, "policy/v1beta1"}, nil
	}
	return evictor{c, options, "policy/v1"}, nil
}

// evict asks until the API server agrees, and tells blocked why it does not.
func (e evictor) evict(ctx context.Context, pod *corev1.Pod, blocked func(reason string)) error {
	return evictionPace.Until(ctx, func() (bool, error) {
		var obstacle string
		err := e.client.Retry(ctx, func() error {
			err := e.request(ctx, pod)
			if obstacle = evictionObstacle(err); obstacle != "" || apierrors.IsNotFound(err) {
				return nil
			}
			return err
		})
		if err == nil && obstacle != "" {
			blocked(obstacle)
		}
		return obstacle == "", err
	})
}

func (e evictor) request(ctx context.Context, pod *corev1.Pod) error {
	deletion := metav1.DeleteOptions{
		Preconditions:      metav1.NewUIDPreconditions(string(pod.UID)),
		GracePeriodSeconds: e.options.graceSeconds(),
	}
	if e.options.DisableEviction {
		return e.client.API.Pods(pod.Namespace).Delete(ctx, pod.Name, deletion)
	}
	body, err := json.Marshal(policyv1.Eviction{
		TypeMeta:      metav1.TypeMeta{APIVersion: e.apiVersion, Kind: "Eviction"},
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &deletion,
	})
	if err != nil {
		return err
	}
	// client-go would silently obey a budget's "Retry-After: 10", ten times.
	return e.client.API.REST().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		SetHeader("Content-Type", "application/json").Body(body).MaxRetries(0).Do(ctx).Error()
}

// evictionObstacle describes a refusal that may pass. A budget's name is only
// in the causes; two budgets on one pod give an internal error.
func evictionObstacle(err error) string {
	var refusal apierrors.APIStatus
	if !errors.As(err, &refusal) {
		return ""
	}
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return "eviction refused: " + cause.Message
	}
	if kube.IsOutage(err) || apierrors.IsConflict(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return "eviction refused: " + strings.TrimSuffix(refusal.Status().Message, ".")
	}
	return ""
}

func olderThan(server string, major, minor uint) bool {
	parsed, err := version.ParseGeneric(server)
	return err == nil && parsed.LessThan(version.MajorMinor(major, minor))
}
